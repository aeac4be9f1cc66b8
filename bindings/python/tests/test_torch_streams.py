"""Stream order between two PyTorch processes. It needs a real NVIDIA GPU."""

import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import pytest

import weft

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")

PATIENCE = 30
WORDS, BLOCK = 2**18, 2**15  # 1 MiB, in 32 blocks.
LONG_KERNEL = 400_000_000  # Cycles.
TRANSPORTS = ["sm,cuda", "tcp,cuda_copy"]


def becomes_idle(stream: Any, seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not stream.query():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


class End:
    """An agent with a tensor. The first's has no progress thread, and is never polled."""

    def __init__(self, name: str, transports: str, pipe: Connection) -> None:
        self.agent = weft.Agent(name, progress_thread=name != "first", ucx={"TLS": transports})
        self.tensor = torch.zeros(WORDS, dtype=torch.int32, device="cuda")
        self.stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        self.ours = self.agent.blocks(self.agent.register(self.tensor), BLOCK)
        pipe.send(self.agent.metadata())
        assert pipe.poll(3 * PATIENCE)
        self.peer = self.agent.add_peer(pipe.recv())
        self.theirs = self.agent.blocks(self.agent.regions(self.peer), BLOCK)


def serve(pipe: Connection) -> None:
    """For each ping it adds 1 to its tensor and answers, all in its stream."""
    while True:
        transports, pings = pipe.recv()
        end = End("second", transports, pipe)
        with end.agent, torch.cuda.stream(end.stream):
            for _ in range(pings):
                end.agent.receive(end.peer, b"ping", stream=end.stream)
                end.tensor += 1
                end.agent.send(end.peer, b"pong", stream=end.stream)
            pipe.recv()


class Server:
    def __init__(self) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.pipe, far = spawn.Pipe()
        self.process: Any = spawn.Process(target=serve, args=(far,), daemon=True)
        self.process.start()
        self.ends: list[End] = []

    def meet(self, transports: str, pings: int) -> End:
        self.pipe.send((transports, pings))
        self.ends.append(End("first", transports, self.pipe))
        return self.ends[-1]


@pytest.fixture(scope="module")
def servers() -> Iterator[list[Server]]:
    """One for each test that kills its peer. They import PyTorch side by side."""
    started = [Server() for _ in TRANSPORTS]
    every = list(started)
    yield started
    for one in every:
        one.process.kill()
        one.process.join()


@pytest.fixture
def server(servers: list[Server]) -> Iterator[Server]:
    if not servers:
        servers.append(Server())
    one = servers[0]
    yield one
    while one.ends:
        one.ends.pop().agent.close()
        if one.process.is_alive():
            one.pipe.send("over")
    if not one.process.is_alive():
        servers.remove(one)


class Round:
    """Writes fresh values, has the peer's kernel add 1, reads them back, and counts wrong words."""

    def __init__(self, end: End) -> None:
        self.end = end
        self.values = torch.arange(WORDS, dtype=torch.int32, device="cuda")
        self.wrong = torch.zeros((), dtype=torch.int64, device="cuda")
        self.transfers = [
            end.agent.make_transfer(weft.Op.WRITE, end.ours, end.theirs, notification=b"ping"),
            end.agent.make_receive(end.peer, b"pong"),
            end.agent.make_transfer(weft.Op.READ, end.ours, end.theirs),
        ]
        torch.cuda.synchronize()

    def enqueue(self) -> None:
        self.values += 3
        self.end.tensor.copy_(self.values)
        for transfer in self.transfers:
            transfer.post(stream=torch.cuda.current_stream())
        self.wrong += (self.end.tensor != self.values + 1).sum()

    def check(self, stream: Any, rounds: int) -> None:
        assert becomes_idle(stream)
        assert all(transfer.wait(0) for transfer in self.transfers)
        assert self.wrong.item() == 0 and self.end.tensor[0].item() == 3 * rounds + 1


@pytest.mark.parametrize("is_default", [False, True], ids=["own", "default"])
@pytest.mark.parametrize("transports", TRANSPORTS)
def test_transfers_keep_their_place_among_kernels(
    server: Server, transports: str, is_default: bool
) -> None:
    end = server.meet(transports, pings=21)
    one, stream = Round(end), torch.cuda.default_stream() if is_default else end.stream
    with torch.cuda.stream(stream):
        one.enqueue()
        one.check(stream, 1)
        torch.cuda._sleep(LONG_KERNEL)
        for _ in range(20):
            one.enqueue()
        one.check(stream, 21)


@pytest.mark.parametrize("transports", TRANSPORTS)
def test_the_host_does_not_wait_for_the_stream(server: Server, transports: str) -> None:
    end = server.meet(transports, pings=2)
    one, other = Round(end), torch.cuda.Stream()
    with torch.cuda.stream(end.stream):
        one.enqueue()
        one.check(end.stream, 1)
        end.agent.receive("first", b"go", stream=end.stream)
        one.enqueue()
    assert not becomes_idle(end.stream, 0.1)
    assert end.agent.read(end.ours, end.theirs, stream=other).wait(PATIENCE)
    assert not end.stream.query()
    end.agent.send("first", b"go", stream=other)
    one.check(end.stream, 2)


@pytest.mark.parametrize("transports", TRANSPORTS)
def test_a_graph_is_replayed_1000_times(server: Server, transports: str) -> None:
    end = server.meet(transports, pings=1000)
    one, graph = Round(end), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        one.enqueue()
    assert one.transfers[0].poll() == weft.State.IDLE
    with torch.cuda.stream(end.stream):
        for _ in range(1000):
            graph.replay()
    one.check(end.stream, 1000)


@pytest.mark.parametrize("transports", TRANSPORTS)
def test_a_killed_peer_releases_the_stream(server: Server, transports: str) -> None:
    end = server.meet(transports, pings=1)
    one, graph = Round(end), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        one.enqueue()
    with torch.cuda.stream(end.stream):
        graph.replay()
        one.check(end.stream, 1)
        graph.replay()  # The peer does not answer these.
        graph.replay()
        last = end.agent.receive(end.peer, b"never", stream=end.stream)
    assert not becomes_idle(end.stream, 0.1)

    os.kill(server.process.pid, signal.SIGKILL)
    server.process.join()
    assert becomes_idle(end.stream)
    for transfer in (*one.transfers[:2], last):
        with pytest.raises(weft.DisconnectedError, match="agent 'second'"):
            transfer.wait(0)
    assert one.values[0].item() == 9
