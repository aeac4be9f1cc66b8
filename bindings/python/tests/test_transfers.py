"""Lists, errors, the GIL and asyncio. The agent's own behaviour is tested in C++."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

import weft

PATIENCE = 20
BLOCKS, SIZE = 8, 1024


class Pair:
    """Over TCP, nothing lands until a `b` without a progress thread is driven."""

    def __init__(self, a_has_thread: bool = True, b_has_thread: bool = True) -> None:
        self.a = weft.Agent("a", progress_thread=a_has_thread, linger=0.05, ucx={"TLS": "tcp"})
        self.b = weft.Agent("b", progress_thread=b_has_thread, linger=0.05, ucx={"TLS": "tcp"})
        self.source = np.random.default_rng(1).integers(1, 256, (BLOCKS, SIZE), np.uint8)
        self.target = np.zeros_like(self.source)
        self.local = self.a.blocks(self.a.register(self.source), SIZE)
        self.b.register(self.target)
        self.a.add_peer(self.b.metadata())
        self.b.add_peer(self.a.metadata())
        self.remote = self.a.blocks(self.a.regions("b"), SIZE)


@pytest.fixture
def p() -> Iterator[Pair]:
    pair = Pair()
    with pair.a, pair.b:
        yield pair


@pytest.mark.parametrize(
    "indices",
    [
        [5, 3, 1],
        (np.int32(5), 3, 1),
        range(5, 0, -2),
        np.array([5, 3, 1]),
        np.array([5, 3, 1], np.uint8),
        np.arange(7, dtype=np.int32)[5::-2],
        np.array([5, 3, 1], ">i4"),
    ],
    ids=repr,
)
def test_indices(p: Pair, indices: Any) -> None:
    transfer = p.a.write(p.local[[0, 1, 2]], p.remote[indices], notification=b"\0\xff")
    assert p.b.notifications(PATIENCE) == [weft.Notification("a", b"\0\xff")]
    assert np.array_equal(p.target[[5, 3, 1]], p.source[:3]) and not p.target[::2].any()
    assert transfer.wait(PATIENCE) and transfer.nbytes == 3 * SIZE


def test_a_pick_is_a_list_with_its_own_indices(p: Pair) -> None:
    indices = np.array([7, 6, 5])
    picked = p.local[indices]
    indices[:] = 0
    assert (len(picked), picked.kind, picked.owner) == (3, weft.Kind.DRAM, "a")
    assert p.a.write(picked[[2]], p.remote[[0]]).wait(PATIENCE)
    assert np.array_equal(p.target[0], p.source[5])
    assert p.a.write(p.local[[]], p.remote[np.array([])]).wait(PATIENCE)
    with pytest.raises(ValueError, match="index 3 is outside"):
        picked[[3]]


@pytest.mark.parametrize(
    ("indices", "text"),
    [
        ([8], "index 8 is outside the remote list"),
        (np.array([-1], np.int32), "index -1 is outside"),
        ([-1], "not negative"),
        ([1.0], "integers"),
        ([True], "integers"),
        (np.array([1.0]), "integers"),
        (np.array([True]), "integers"),
        (np.array([[1]]), "shape"),
    ],
)
def test_bad_indices(p: Pair, indices: Any, text: str) -> None:
    with pytest.raises(weft.InvalidArgumentError, match=text):
        p.a.write(p.local[[0]], p.remote[indices])
    assert not p.target.any()


def test_descriptors_as_tuples_and_as_an_array(p: Pair) -> None:
    (ours,), (theirs,) = p.a.regions("a"), p.a.regions("b")
    local = p.a.prepare([ours.at(1, 2), (ours.address + 10, 3, 0)], weft.Kind.DRAM)
    rows = np.asfortranarray([theirs.at(0, 2), theirs.at(2, 3)], np.uint64)
    for remote in (p.a.prepare(rows, weft.Kind.DRAM, "b"), p.a.prepare(rows, theirs)):
        p.target[:] = 0
        assert p.a.write(local, remote).wait(PATIENCE)
        assert p.target[0, :6].tolist() == [*p.source[0, [1, 2, 10, 11, 12]], 0]
    with pytest.raises(weft.NotRegisteredError, match="descriptor 0"):
        p.a.prepare([ours.at(1, ours.length)], ours)
    with pytest.raises(ValueError, match=r"\(address, length, device\)"):
        p.a.prepare([(ours.address, 1)], ours)


def test_blocks_of_several_regions(a: weft.Agent) -> None:
    layers, out = [bytes(range(1, 7)), bytes(range(11, 17))], bytearray(4)
    blocks = a.blocks([a.register(layer) for layer in layers], 2)
    assert a.read(a.blocks(a.register(out), 2), blocks[[4, 2]]).wait(PATIENCE)
    assert list(out) == [13, 14, 5, 6]


def test_errors_have_types(a: weft.Agent, b: weft.Agent) -> None:
    port = a.listen("127.0.0.1")
    assert b.connect("127.0.0.1", port) == "a" and a.peers() == ["b"]
    with pytest.raises(weft.BusyError):
        b.listen("127.0.0.1", port)
    with pytest.raises(weft.NotFoundError, match="no peer named 'c'"):
        a.notify("c", b"")
    for worker_id in (-1, 1):
        with pytest.raises(ValueError, match="worker"):
            a.notify("b", b"", worker_id=worker_id)
    for timeout in (-1, float("nan")):
        with pytest.raises(ValueError, match="negative"):
            a.notifications(timeout)
    with pytest.raises(ValueError, match="damaged"):
        a.add_peer(b.metadata()[1:])
    a.close()
    with pytest.raises(weft.ClosedError):
        a.metadata()
    with pytest.raises(TimeoutError, match="no agent answered"):
        b.connect("127.0.0.1", port, timeout=0.01)


def test_a_listener_admits_by_secret_unless_open_to_all(a: weft.Agent) -> None:
    with weft.Agent("stranger", ucx={"LISTENER_SECRET": "a guess"}) as stranger:
        with pytest.raises(weft.DeniedError, match="secret"):
            stranger.connect("127.0.0.1", a.listen("127.0.0.1"), timeout=None)
        assert a.peers() == []
        port = a.listen("127.0.0.1", open_to_all=True)
        assert stranger.connect("127.0.0.1", port, open_to_all=True) == "a"
        with weft.Agent("stranger") as twin, pytest.raises(PermissionError, match="live peer"):
            a.add_peer(twin.metadata())


def test_time_out_cancel_and_post_again() -> None:
    p = Pair(b_has_thread=False)
    first = p.a.write(p.local, p.remote, notification=b"first")
    assert not first.wait(0.005) and first.poll() == weft.State.IN_PROGRESS
    first.cancel()
    while first.poll() == weft.State.IN_PROGRESS:
        p.b.progress()
    assert isinstance(first.error, weft.CanceledError)
    first.post(b"second")
    assert p.b.notifications(PATIENCE) == [("a", b"second")]
    assert first.wait(PATIENCE) and first.error is None
    p.a.remove_peer("b")
    with pytest.raises(ConnectionError):
        first.post()


def test_waits_release_the_gil() -> None:
    """Each thread's wait can end only if the other thread runs meanwhile."""
    p = Pair(b_has_thread=False)
    server = threading.Timer(0.02, p.b.notifications, [PATIENCE])
    server.start()
    assert p.a.write(p.local, p.remote, notification=b"").wait(PATIENCE)
    server.join()


def test_a_signal_ends_a_wait(a: weft.Agent) -> None:
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
        a.notifications(PATIENCE)


def test_the_interpreter_exits_with_a_transfer_in_flight() -> None:
    program = """if True:
        import weft
        a = weft.Agent("a", linger=0.01, ucx={"TLS": "tcp"})
        b = weft.Agent("b", progress_thread=False)
        b.register(bytearray(1 << 20))
        remote = a.blocks(a.regions(a.add_peer(b.metadata())))
        transfer = a.write(a.blocks(a.register(bytes(1 << 20))), remote)
    """
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, b"")


def run(coroutine: Any) -> Any:
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


@pytest.mark.parametrize("has_thread", [True, False])
def test_asyncio_drives_both_agents(has_thread: bool) -> None:
    p = Pair(has_thread, has_thread)

    async def send(block: int) -> None:
        await p.a.write(p.local[[block]], p.remote[[block]], notification=bytes([block]))

    async def receive() -> None:
        blocks: list[int] = []
        while len(blocks) < BLOCKS:
            blocks += [one.message[0] for one in await p.b.notifications_async()]
            assert np.array_equal(p.target[blocks], p.source[blocks])

    async def both() -> None:
        await asyncio.gather(receive(), *map(send, range(BLOCKS)))

    for _ in range(2):  # The second loop takes over from the first.
        p.target[:] = 0
        run(both())


def test_asyncio_cancels_and_raises() -> None:
    p = Pair(b_has_thread=False)

    async def main() -> None:
        abandoned = p.a.write(p.local, p.remote, notification=b"never")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(abandoned, 0.01)
        listening = asyncio.ensure_future(p.b.notifications_async())
        with pytest.raises(weft.CanceledError):
            await abandoned
        asyncio.get_running_loop().call_later(0.01, p.b.close)
        with pytest.raises(weft.ClosedError):
            await listening

    run(main())


def test_explain_says_why_a_peer_is_slow(p: Pair) -> None:
    assert p.a.write(p.local, p.remote).wait(PATIENCE)
    assert "not shm: UCX_TLS leaves it out\n    remedy: " in p.a.explain("b")
    assert " get/ppln " in p.a.explain("b", weft.Op.READ, remote=weft.Kind.VRAM, worker_id=0)
    with pytest.raises(weft.InvalidArgumentError, match="only dram and vram"):
        p.a.explain("b", remote=weft.Kind.FILE)
