#!/usr/bin/env python3
"""Moves scattered blocks between two processes from Python, with Weft's agent and its rivals.

Each round picks blocks by index from prepared lists of twice as many, makes the transfer, posts it
and waits for it, as an inference server does for each request. The figures are of the median round.
Afterwards every block is checked. NIXL runs on the OpenUCX in its wheel, both with its progress
thread and with a target that polls, and the ratio is to the better of the two. Mooncake's engine
runs over TCP only, with its defaults. A rival that is not installed is left out.
"""

import argparse
import importlib.util
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

TRANSPORTS = {"shm": "sm,self,tcp", "tcp": "tcp,self"}
RIVALS = ("nixl", "mooncake")
ONLY_ON = {"weft-allocated": ("shm", "host"), "mooncake": ("tcp", "host")}
PATIENCE = 120
Mover = Callable[[np.ndarray, np.ndarray], None]


class Weft:
    def __init__(self, name: str, cache: Any, options: argparse.Namespace) -> None:
        import weft

        self.agent = weft.Agent(name)
        self.options = options
        self.region = self.register(cache)

    def register(self, cache: Any) -> Any:
        self.cache = cache
        return self.agent.register(cache)

    def describe(self) -> Any:
        return self.agent.metadata()

    def serve(self, pipe: Connection) -> None:
        pipe.poll(None)

    def connect(self, description: Any) -> Mover:
        agent, size = self.agent, self.options.block_size
        local = agent.blocks(self.region, size)
        remote = agent.blocks(agent.regions(agent.add_peer(description)), size)
        start = agent.read if self.options.op == "read" else agent.write

        def move(ours: np.ndarray, theirs: np.ndarray) -> None:
            if not start(local[ours], remote[theirs]).wait(PATIENCE):
                raise TimeoutError

        return move


class WeftAllocated(Weft):
    def register(self, cache: Any) -> Any:
        region, view = self.agent.allocate(cache.nbytes)
        self.cache = np.asarray(view).view(cache.dtype).reshape(cache.shape)
        self.cache[:] = cache
        return region


class Nixl:
    has_thread = True

    def __init__(self, name: str, cache: Any, options: argparse.Namespace) -> None:
        import nixl

        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(self.has_thread))
        self.cache, self.options = cache, options
        self.kind = "VRAM" if options.memory == "cuda" else "DRAM"
        self.address = cache.data_ptr() if options.memory == "cuda" else cache.ctypes.data
        self.agent.register_memory([(self.address, cache.nbytes, 0, "")], self.kind)

    def describe(self) -> Any:
        return self.agent.get_agent_metadata(), self.address

    def serve(self, pipe: Connection) -> None:
        pipe.poll(None)

    def prepare(self, owner: str, address: int) -> Any:
        size = self.options.block_size
        blocks = [(address + i * size, size, 0) for i in range(len(self.cache))]
        return self.agent.prep_xfer_dlist(owner, blocks, self.kind)

    def connect(self, description: Any) -> Mover:
        agent, op = self.agent, self.options.op.upper()
        local = self.prepare("NIXL_INIT_AGENT", self.address)
        remote = self.prepare(agent.add_remote_agent(description[0]), description[1])

        def move(ours: np.ndarray, theirs: np.ndarray) -> None:
            handle = agent.make_prepped_xfer(op, local, ours, remote, theirs)
            state, deadline = agent.transfer(handle), time.monotonic() + PATIENCE
            while state == "PROC" and time.monotonic() < deadline:
                state = agent.check_xfer_state(handle)
            if state != "DONE":
                raise RuntimeError(f"NIXL's transfer is in the state {state}")
            agent.release_xfer_handle(handle)

        return move


class NixlPolled(Nixl):
    has_thread = False

    def serve(self, pipe: Connection) -> None:
        while not pipe.poll(0):
            for _ in range(1000):
                self.agent.get_new_notifs()


class Mooncake:
    longest_batch = 1024  # A longer one overflows its queue, and fails.

    def __init__(self, name: str, cache: Any, options: argparse.Namespace) -> None:
        from mooncake.engine import TransferEngine

        self.engine, self.cache, self.options = TransferEngine(), cache, options
        if self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") != 0:
            sys.exit("Mooncake cannot start")
        if self.engine.register_memory(cache.ctypes.data, cache.nbytes) != 0:
            sys.exit("Mooncake cannot register the blocks")

    def describe(self) -> Any:
        return f"127.0.0.1:{self.engine.get_rpc_port()}", self.cache.ctypes.data

    def serve(self, pipe: Connection) -> None:
        pipe.poll(None)

    def connect(self, description: Any) -> Mover:
        (peer, remote), size = description, self.options.block_size
        transfer = getattr(self.engine, f"batch_transfer_sync_{self.options.op}")

        def addresses(base: int, blocks: np.ndarray) -> list[int]:
            return (base + blocks.astype(np.int64) * size).tolist()

        def move(ours: np.ndarray, theirs: np.ndarray) -> None:
            here, there = addresses(self.cache.ctypes.data, ours), addresses(remote, theirs)
            for first in range(0, len(here), self.longest_batch):
                batch = slice(first, first + self.longest_batch)
                if transfer(peer, here[batch], there[batch], [size] * len(here[batch])) != 0:
                    raise RuntimeError("Mooncake's transfer has failed")

        return move


CONTENDERS = {
    "mooncake": Mooncake,
    "nixl": Nixl,
    "nixl-polled": NixlPolled,
    "weft": Weft,
    "weft-allocated": WeftAllocated,
}


def values(options: argparse.Namespace) -> np.ndarray:
    shape = 2 * options.blocks, options.block_size
    return np.random.default_rng(1).integers(1, 256, shape, np.uint8)


def picks(options: argparse.Namespace, turn: int) -> tuple[np.ndarray, np.ndarray]:
    """The initiator's blocks and the target's."""
    random = np.random.default_rng(turn)
    ours, theirs = (random.permutation(2 * options.blocks)[: options.blocks] for _ in range(2))
    return ours.astype(np.int32), theirs.astype(np.int32)


def open_side(contender: str, name: str, is_source: bool, options: argparse.Namespace) -> Any:
    cache: Any = values(options) if is_source else np.zeros_like(values(options))
    if options.memory == "cuda":
        import torch

        cache = torch.from_numpy(cache).cuda()
        torch.cuda.synchronize()
    return CONTENDERS[contender](name, cache, options)


def check(cache: Any, here: np.ndarray, there: np.ndarray, options: argparse.Namespace) -> None:
    landed = cache.cpu().numpy() if options.memory == "cuda" else cache
    if not np.array_equal(landed[here], values(options)[there]):
        sys.exit("the blocks did not arrive intact")


def target(contender: str, options: argparse.Namespace, pipe: Connection) -> None:
    side = open_side(contender, "target", options.op == "read", options)
    pipe.send(side.describe())
    side.serve(pipe)
    ours, theirs = pipe.recv()
    if options.op == "write":
        check(side.cache, theirs, ours, options)
    pipe.send("checked")


def initiator(contender: str, options: argparse.Namespace, pipe: Connection, out: Any) -> None:
    side = open_side(contender, "initiator", options.op == "write", options)
    move = side.connect(pipe.recv())
    turns = itertools.cycle([picks(options, turn) for turn in range(8)])
    for _ in range(8):
        move(*next(turns))
    times, end = [], time.perf_counter() + options.seconds
    while (start := time.perf_counter()) < end:
        move(*next(turns))
        times.append(time.perf_counter() - start)
    last = picks(options, 8)  # One that no earlier round can stand in for.
    move(*last)
    if options.op == "read":
        check(side.cache, *last, options)
    pipe.send(last)
    pipe.recv()
    out.value = statistics.median(times)


def play(role: Callable[..., None], *arguments: Any) -> None:
    role(*arguments)
    os._exit(0)  # The libnl in NIXL's wheel crashes in its destructor.


def measure(contender: str, transport: str, options: argparse.Namespace) -> float:
    """The seconds of the median round."""
    gpu = "" if options.memory == "host" else ",cuda" if transport == "shm" else ",cuda_copy"
    os.environ.update(UCX_TLS=TRANSPORTS[transport] + gpu, UCX_NET_DEVICES="lo")
    os.environ.update(MC_FORCE_TCP="1", MC_TCP_BIND_ADDRESS="127.0.0.1")
    os.environ.setdefault("NIXL_LOG_LEVEL", "ERROR")
    os.environ.setdefault("MC_LOG_LEVEL", "ERROR")
    spawn = multiprocessing.get_context("spawn")
    (near, far), seconds = spawn.Pipe(), spawn.Value("d")
    processes = [
        spawn.Process(
            target=play, args=(initiator, contender, options, near, seconds), daemon=True
        ),
        spawn.Process(target=play, args=(target, contender, options, far), daemon=True),
    ]
    for process in processes:
        process.start()
    near.close()
    far.close()
    for process in processes:
        process.join(PATIENCE + options.seconds)
        if process.exitcode != 0:
            sys.exit(f"{contender} over {transport} has failed")
    return seconds.value


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--transports", nargs="+", choices=TRANSPORTS, default=list(TRANSPORTS))
    parser.add_argument("--ops", nargs="+", choices=("read", "write"), default=["read", "write"])
    parser.add_argument("--memory", choices=("host", "cuda"), default="host")
    parser.add_argument("--blocks", type=int, default=4096)
    parser.add_argument("--block-size", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each figure")
    options = parser.parse_args()
    if min(options.blocks, options.block_size, options.seconds) <= 0:
        parser.error("--blocks, --block-size and --seconds must be positive")
    if "libucp" in os.environ.get("LD_PRELOAD", ""):
        print("A libucp is preloaded, so NIXL runs on that and not on its own OpenUCX.")
    for rival in RIVALS:
        if importlib.util.find_spec(rival) is None:
            options.contenders = [one for one in options.contenders if not one.startswith(rival)]
    return options


def main() -> None:
    options = parse_options()
    print(f"{options.blocks} blocks of {options.block_size} bytes in {options.memory} memory")
    heads = "".join(f"{'× ' + rival:>12}" for rival in RIVALS)
    print(f"{'transport':10}{'op':7}{'contender':16}{'µs':>10}{'GB/s':>9}{heads}")
    for transport, options.op in itertools.product(options.transports, options.ops):
        best: dict[str, float] = {}
        path = transport, options.memory
        for contender in (one for one in CONTENDERS if one in options.contenders):
            if ONLY_ON.get(contender, path) != path:
                continue
            seconds = measure(contender, transport, options)
            maker = contender.split("-")[0]
            best[maker] = min(best.get(maker, seconds), seconds)
            rate = options.blocks * options.block_size / seconds / 1e9
            row = f"{transport:10}{options.op:7}{contender:16}{seconds * 1e6:10.1f}{rate:9.2f}"
            for rival in RIVALS if maker == "weft" else ():
                row += f"{best[rival] / seconds:12.1f}" if rival in best else " " * 12
            print(row.rstrip(), flush=True)


if __name__ == "__main__":
    main()
