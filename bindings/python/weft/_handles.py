"""What an agent hands out."""

import asyncio
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from weft import _native
from weft._events import Events
from weft._native import Kind, State
from weft._streams import Stream, find_stream


class Descriptor(NamedTuple):
    """A run of bytes. In storage, the address is the offset."""

    address: int
    length: int
    device: int = 0


class Notification(NamedTuple):
    sender: str
    message: bytes


class RegionInfo:
    """A region of this agent or of a peer."""

    def __init__(self, info: _native.RegionInfo) -> None:
        self._info = info

    @property
    def kind(self) -> Kind:
        return self._info.kind

    @property
    def address(self) -> int:
        return self._info.address

    @property
    def length(self) -> int:
        return self._info.length

    @property
    def device(self) -> int:
        return self._info.device

    @property
    def read_only(self) -> bool:
        return self._info.read_only

    @property
    def label(self) -> str:
        return self._info.label

    @property
    def owner(self) -> str:
        """The name of the agent that registered it."""
        return self._info.owner

    def at(self, offset: int, length: int) -> Descriptor:
        """The `length` bytes at `offset` from the region's start."""
        return Descriptor(self.address + offset, length, self.device)

    def __repr__(self) -> str:
        place = f"{self.length} bytes at {self.address:#x} on device {self.device}"
        return f"<{self.kind.name} region {self.label!r} of {self.owner!r}: {place}>"


class Region(RegionInfo):
    """A registration. It lasts until deregister(), the end of a `with` block or the agent's end."""

    def __init__(self, region: _native.Region, forget: Callable[[], object]) -> None:
        super().__init__(region.info())
        self._region = region
        self._forget = forget

    @property
    def is_registered(self) -> bool:
        return self._region.is_registered()

    def deregister(self) -> None:
        """Cancels the agent's transfers on the region, waits for them, and lets go of it."""
        self._region.deregister()
        self._forget()

    def __enter__(self) -> "Region":
        return self

    def __exit__(self, *exception: object) -> None:
        self.deregister()


class Transfer:
    """It can be posted again once it has ended, and goes on even if it is dropped.

    `await transfer` is wait() for asyncio. Canceling the task that awaits it cancels the transfer.
    """

    __slots__ = ("_events", "_transfer")

    def __init__(self, transfer: _native.Transfer, events: Events) -> None:
        self._transfer = transfer
        self._events = events

    def post(
        self, notification: bytes | None = None, *, stream: Stream | None = None
    ) -> "Transfer":
        """Starts it and returns at once. A notification replaces the one that it had.

        With a CUDA `stream`, it starts when earlier work there has finished, and later work waits
        until it has ended. It can then be posted again at once, or be captured in a graph.
        """
        if stream is None:
            self._transfer.post(notification)
        else:
            handle, on_its_gpu = find_stream(stream)
            with on_its_gpu:
                self._transfer.post_on(handle, notification)
        return self

    def poll(self) -> State:
        """Makes progress without sleeping."""
        return self._transfer.poll()

    def wait(self, timeout: float | None = None) -> bool:
        """True when it is done, or False after `timeout` seconds. Raises its error if it has one."""
        return self._transfer.wait(timeout)

    def cancel(self) -> None:
        """Asks it to stop. It stays in progress until what is under way has finished."""
        self._transfer.cancel()

    @property
    def error(self) -> Exception | None:
        """Why the last run failed or was canceled."""
        return self._transfer.error()

    @property
    def nbytes(self) -> int:
        return self._transfer.bytes()

    async def _wait(self) -> None:
        try:
            await self._events.until(lambda: self._transfer.wait(0))
        except asyncio.CancelledError:
            self.cancel()
            raise

    def __await__(self) -> Generator[Any, None, None]:
        return self._wait().__await__()
