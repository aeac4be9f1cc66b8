"""The agent."""

import functools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

from weft import _native
from weft._errors import InvalidArgumentError
from weft._events import Events
from weft._handles import Notification, Region, RegionInfo, Transfer
from weft._memory import find_memory
from weft._native import UNBOUNDED, Kind, List, Op
from weft._streams import Stream

Descriptors = Iterable[Iterable[SupportsIndex]]


def _natural(name: str, value: int, limit: int = 2**64) -> int:
    if not 0 <= value < limit:
        raise InvalidArgumentError(f"{name} must be from 0 to {limit - 1}, and is {value}")
    return value


def _worker(worker_id: int | None) -> int | None:
    return None if worker_id is None else _natural("worker_id", worker_id, 2**32)


def _extent(length: int | None) -> int:
    return UNBOUNDED if length is None else _natural("length", length)


def _texts(settings: Mapping[str, object] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (settings or {}).items()}


class Agent:
    """Moves lists of blocks between its memory and peers or storage. Any thread may call it.

    Peers know it by `name`. Each of its `workers` has its own connection to each peer. Without a
    `progress_thread` it works only while it is polled or waited on. Closing and deregistering wait
    `linger` seconds for a silent peer. `ucx`, `posix` and `obj` are the back ends' settings.
    """

    def __init__(
        self,
        name: str,
        *,
        workers: int = 1,
        progress_thread: bool = True,
        linger: float = 5.0,
        ucx: Mapping[str, object] | None = None,
        posix: Mapping[str, object] | None = None,
        obj: Mapping[str, object] | None = None,
    ) -> None:
        workers = _natural("workers", workers, 2**32)
        settings = _texts(ucx), _texts(posix), _texts(obj)
        self._agent = _native.Agent(name, workers, progress_thread, linger, *settings)
        self._events = Events(self._agent)
        self._regions: dict[int, _native.Region] = {}
        self._arrived: list[tuple[str, bytes]] = []  # Taken for a task that may yet be canceled.
        self._arrived_lock = threading.Lock()

    @property
    def name(self) -> str:
        return self._agent.name()

    @property
    def workers(self) -> int:
        return self._agent.workers()

    def close(self) -> None:
        """Cancels all transfers, waits for notifications to arrive, and deregisters all regions."""
        self._agent.close()
        self._regions.clear()

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<weft.Agent {self.name!r}>"

    # Regions

    def _hold(self, region: _native.Region) -> Region:
        key = region.info().id
        self._regions[key] = region
        return Region(region, functools.partial(self._regions.pop, key, None))

    def register(
        self, data: Any, *, label: str = "", read_only: bool = False, device: int | None = None
    ) -> Region:
        """Registers the memory of an array, a tensor or a buffer, and keeps it alive meanwhile.

        What cannot be written is registered read-only. `device` is by default the GPU's number.
        """
        memory = find_memory(data)
        return self.register_address(
            memory.kind,
            memory.address,
            memory.length,
            device=memory.device if device is None else device,
            label=label,
            read_only=read_only or memory.read_only,
            keep_alive=memory.owner,
        )

    def register_address(
        self,
        kind: Kind,
        address: int,
        length: int,
        *,
        device: int = 0,
        label: str = "",
        read_only: bool = False,
        keep_alive: object = None,
    ) -> Region:
        """Registers DRAM or VRAM by its address. It must outlive the registration."""
        place = _natural("address", address), _natural("length", length), _natural("device", device)
        return self._hold(self._agent.register_memory(kind, *place, read_only, label, keep_alive))

    def allocate(self, length: int, *, label: str = "") -> tuple[Region, memoryview]:
        """Makes DRAM that peers on the same host map, which is the fastest kind for them to access.

        Its contents are lost when it is deregistered.
        """
        region, view = self._agent.allocate(_natural("length", length), label)
        return self._hold(region), view

    def register_file(
        self,
        file: str | bytes | os.PathLike[str] | int,
        *,
        offset: int = 0,
        length: int | None = None,
        create: bool = False,
        direct: bool = False,
        read_only: bool = False,
    ) -> Region:
        """Registers a file or a block device, by path or descriptor. `direct` means O_DIRECT.

        With no `length`, a file may grow to any size. A descriptor stays the caller's.
        """
        where = (b"", file) if isinstance(file, int) else (os.fsencode(file), -1)
        extent = _natural("offset", offset), _extent(length)
        return self._hold(self._agent.register_file(*where, *extent, create, direct, read_only))

    def register_object(
        self, bucket: str, key: str, *, length: int | None = None, read_only: bool = False
    ) -> Region:
        """Registers an S3 object. A write replaces it, and so must cover it from offset 0.

        With a `length`, a write must cover all of that. With none, it sets the object's size.
        """
        return self._hold(self._agent.register_object(bucket, key, _extent(length), read_only))

    # Peers

    def metadata(self) -> bytes:
        """What a peer needs to reach the memory that is registered now. Keep it from others."""
        return self._agent.metadata()

    def add_peer(self, metadata: bytes) -> str:
        """Adds a peer, or brings its regions up to date. Returns its name.

        It raises DeniedError if another peer has that name, and answers within `linger`.
        """
        return self._agent.add_peer(metadata)

    def remove_peer(self, peer: str) -> None:
        """Cuts the connections to a peer, which fails the transfers to it."""
        self._agent.remove_peer(peer)

    def peers(self) -> list[str]:
        return self._agent.peers()

    def regions(self, owner: str) -> list[RegionInfo]:
        """The regions of a peer, as its metadata last told, or this agent's own. Oldest first."""
        return [RegionInfo(info) for info in self._agent.regions(owner)]

    def listen(self, host: str, port: int = 0, *, open_to_all: bool = False) -> int:
        """Exchanges metadata with callers that have this agent's secret. Returns the port.

        The secret is LISTENER_SECRET of `ucx`, of the environment or of a ucx.conf, and otherwise
        the file ~/.config/weft/secret, which is made on first use. With `open_to_all` there is
        none, and whoever reaches the port can access all registered memory.
        """
        return self._agent.listen(host, _natural("port", port, 2**16), open_to_all)

    def connect(
        self, host: str, port: int, timeout: float | None = 30.0, *, open_to_all: bool = False
    ) -> str:
        """Exchanges metadata with an agent that listens, or starts to in time. Returns its name.

        Both must have the same secret, or both be `open_to_all`.
        """
        return self._agent.connect(host, _natural("port", port, 2**16), timeout, open_to_all)

    # Transfers

    def prepare(
        self, descriptors: Descriptors, within: RegionInfo | Kind, owner: str | None = None
    ) -> List:
        """Checks (address, length, device) triples, or an integer array of shape (n, 3).

        They lie `within` one region, or within any of `owner`'s regions of one kind.
        """
        if isinstance(within, Kind):
            return self._agent.prepare(self.name if owner is None else owner, within, descriptors)
        if owner not in (None, within.owner):
            raise InvalidArgumentError(f"{within} is not a region of {owner!r}")
        return self._agent.prepare_in(within._info, descriptors)

    def blocks(
        self,
        regions: RegionInfo | Sequence[RegionInfo],
        size: int | None = None,
        count: int | None = None,
    ) -> List:
        """Prepares the first `count` blocks of `size` bytes of each region, one after the other.

        By default a region has as many blocks as fit, and a lone region with no `size` is one.
        """
        regions = [regions] if isinstance(regions, RegionInfo) else regions
        if len({(region.owner, region.kind) for region in regions}) != 1:
            raise InvalidArgumentError("blocks() takes one or more regions of one owner and kind")
        if size is None and len(regions) != 1:
            raise InvalidArgumentError("blocks() needs a size when it is given several regions")
        size = regions[0].length if size is None else _natural("size", size)
        if count is None and any(region.length >= 2**62 for region in regions):
            raise InvalidArgumentError("blocks() needs a size and a count, or a region's length")
        counts = [
            region.length // max(size, 1) if count is None else _natural("count", count)
            for region in regions
        ]
        return self._agent.prepare_blocks([region._info for region in regions], size, counts)

    def make_transfer(
        self,
        op: Op,
        local: List,
        remote: List,
        *,
        notification: bytes | None = None,
        worker_id: int | None = None,
    ) -> Transfer:
        """Makes a transfer, which is idle until it is posted.

        `local` is this agent's memory. `remote` is a peer's, or any of this agent's regions. The
        `notification` reaches its owner once all the data is in place, and before it is done.
        """
        made = self._agent.make_transfer(op, local, remote, notification, _worker(worker_id))
        return Transfer(made, self._events)

    def read(
        self,
        local: List,
        remote: List,
        *,
        notification: bytes | None = None,
        worker_id: int | None = None,
        stream: Stream | None = None,
    ) -> Transfer:
        """Starts to fill `local` from `remote`, now or in the order of a CUDA `stream`."""
        transfer = self.make_transfer(
            Op.READ, local, remote, notification=notification, worker_id=worker_id
        )
        return transfer.post(stream=stream)

    def write(
        self,
        local: List,
        remote: List,
        *,
        notification: bytes | None = None,
        worker_id: int | None = None,
        stream: Stream | None = None,
    ) -> Transfer:
        """Starts to copy `local` to `remote`, now or in the order of a CUDA `stream`."""
        transfer = self.make_transfer(
            Op.WRITE, local, remote, notification=notification, worker_id=worker_id
        )
        return transfer.post(stream=stream)

    def explain(
        self,
        peer: str,
        op: Op = Op.WRITE,
        local: Kind = Kind.DRAM,
        remote: Kind = Kind.DRAM,
        *,
        worker_id: int | None = None,
    ) -> str:
        """The path that such a transfer takes, why no faster one, and what would enable that."""
        return self._agent.explain(peer, op, local, remote, _worker(worker_id))

    # Notifications

    def notify(self, peer: str, message: bytes, *, worker_id: int | None = None) -> None:
        """Sends a message by itself. It does not wait for earlier transfers.

        It raises NoSpaceError if 64 MiB of notifications already wait for the peer.
        """
        self._agent.notify(peer, message, _worker(worker_id))

    def make_send(self, peer: str, message: bytes, *, worker_id: int | None = None) -> Transfer:
        """Makes a transfer of no bytes, whose notification is `message`."""
        return Transfer(self._agent.make_send(peer, message, _worker(worker_id)), self._events)

    def make_receive(self, peer: str, message: bytes) -> Transfer:
        """Makes a transfer of no bytes, each of whose runs takes one such notification from `peer`.

        It fails with DisconnectedError if the peer goes without sending it. While it is in
        progress or in a graph, notifications() leaves such notifications for it.
        """
        return Transfer(self._agent.make_receive(peer, message), self._events)

    def send(
        self,
        peer: str,
        message: bytes,
        *,
        worker_id: int | None = None,
        stream: Stream | None = None,
    ) -> Transfer:
        """Sends a notification, now or in the order of a CUDA `stream`."""
        return self.make_send(peer, message, worker_id=worker_id).post(stream=stream)

    def receive(self, peer: str, message: bytes, *, stream: Stream | None = None) -> Transfer:
        """Starts to wait for a notification. With a CUDA `stream`, later work there waits too."""
        return self.make_receive(peer, message).post(stream=stream)

    def notifications(self, timeout: float | None = 0.0) -> list[Notification]:
        """Takes all that have arrived, waiting up to `timeout` seconds for the first."""
        taken = self._agent.notifications(0.0 if self._arrived else timeout)
        with self._arrived_lock:
            taken, self._arrived = self._arrived + taken, []
        return [Notification(*one) for one in taken]

    def _has_notifications(self) -> bool:
        taken = self._agent.notifications(0.0)
        with self._arrived_lock:
            self._arrived += taken
            return bool(self._arrived)

    async def notifications_async(self) -> list[Notification]:
        """Takes all that have arrived, once there is one. If it is canceled, none is lost."""
        while not (taken := self.notifications()):
            await self._events.until(self._has_notifications)
        return taken

    def progress(self) -> bool:
        """Advances all workers without sleeping. Returns whether there was anything to do."""
        return self._agent.progress()
