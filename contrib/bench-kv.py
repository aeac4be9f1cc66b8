#!/usr/bin/env python3
"""Reads a KV cache from another process on one NVIDIA GPU, as an inference server does.

Each cache is one PyTorch tensor, registered as 64 regions of 4,096 blocks of 32 KiB. Four requests
are in flight, each of 256 random blocks in every region. A request's transfer is made from indices
into prepared lists, posted, polled and released. Afterwards every block that was read is checked.

  idle         the GPU has nothing else to do, and the reader polls without a pause
  reader-busy  the reader's process runs one matmul after another
  target-busy  the target's process does
  polled       the reader sleeps for 10 ms between its polls, as it would for a step of the model
  expandable   as idle, with PyTorch's expandable segments at both ends

Each row has the time that the reader's thread takes to make and post a request. A busy row also
says how much longer each matmul took than it does alone. The contenders are Weft's agent, NIXL on
Weft and NIXL on the OpenUCX in its wheel. NIXL has a progress thread and 4 that post, or, like the
agent, "no threads". A contender that is not installed is left out.
"""

import argparse
import collections
import contextlib
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

CONTENDERS = ("agent", "nixl-weft", "nixl-openucx")
CASES = ("idle", "reader-busy", "target-busy", "polled", "expandable")
CASES_WITHOUT_THREADS = ("idle", "target-busy", "polled")
REGIONS, BLOCKS, BLOCK_SIZE = 64, 4096, 32 * 1024
IN_FLIGHT, PICKED = 4, 256
REQUEST_SIZE = REGIONS * PICKED * BLOCK_SIZE
STEP = 0.010


class Agent:
    def __init__(self, name: str, cache: Any, has_threads: bool) -> None:
        import weft

        self.agent = weft.Agent(name, progress_thread=has_threads)
        self.regions = [self.agent.register(layer) for layer in cache]

    def describe(self) -> Any:
        return self.agent.metadata()

    def connect(self, description: Any) -> None:
        theirs = self.agent.regions(self.agent.add_peer(description))
        self.local = self.agent.blocks(self.regions, BLOCK_SIZE)
        self.remote = self.agent.blocks(theirs, BLOCK_SIZE)

    def start(self, ours: np.ndarray, theirs: np.ndarray) -> Any:
        return self.agent.read(self.local[ours], self.remote[theirs])

    def has_ended(self, transfer: Any) -> bool:
        return bool(transfer.wait(0))

    def progress(self) -> None:
        self.agent.progress()


class Nixl:
    def __init__(self, name: str, cache: Any, has_threads: bool) -> None:
        import nixl

        config = nixl.nixl_agent_config(has_threads, num_threads=4 if has_threads else 0)
        self.agent, self.address = nixl.nixl_agent(name, config), cache.data_ptr()
        self.agent.register_memory([(one.data_ptr(), one.nbytes, 0, "") for one in cache], "VRAM")

    def describe(self) -> Any:
        return self.agent.get_agent_metadata(), self.address

    def prepare(self, owner: str, address: int) -> Any:
        blocks = np.zeros((REGIONS * BLOCKS, 3), np.uint64)
        blocks[:, 0] = address + np.arange(len(blocks), dtype=np.uint64) * BLOCK_SIZE
        blocks[:, 1] = BLOCK_SIZE
        return self.agent.prep_xfer_dlist(owner, blocks, "VRAM")

    def connect(self, description: Any) -> None:
        self.local = self.prepare("NIXL_INIT_AGENT", self.address)
        self.remote = self.prepare(self.agent.add_remote_agent(description[0]), description[1])

    def start(self, ours: np.ndarray, theirs: np.ndarray) -> Any:
        handle = self.agent.make_prepped_xfer("READ", self.local, ours, self.remote, theirs)
        self.agent.transfer(handle)
        return handle

    def has_ended(self, handle: Any) -> bool:
        state = self.agent.check_xfer_state(handle)
        if state == "DONE":
            self.agent.release_xfer_handle(handle)
        elif state != "PROC":
            raise RuntimeError(f"NIXL's transfer is in the state {state}")
        return bool(state == "DONE")

    def progress(self) -> None:
        self.agent.get_new_notifs()


class Matmuls:
    """The application: a thread that keeps the GPU's queue full of products of about 1.5 ms."""

    def __init__(self) -> None:
        import torch

        self.ends: list[float] = []
        self.is_over = False
        self.matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
        torch.cuda.synchronize()
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.thread.start()
        while len(self.ends) < 50:
            time.sleep(0.01)
        self.mark()
        time.sleep(0.2)
        self.alone = self.mark()

    def run(self) -> None:
        import torch

        queued: collections.deque[Any] = collections.deque()
        product = torch.empty_like(self.matrix)
        with torch.cuda.stream(torch.cuda.Stream()):
            while not self.is_over:
                torch.mm(self.matrix, self.matrix, out=product)
                queued.append(torch.cuda.Event(blocking=True))
                queued[-1].record()
                if len(queued) == 16:
                    queued.popleft().synchronize()
                    self.ends.append(time.perf_counter())
            torch.cuda.synchronize()

    def mark(self) -> float:
        """The seconds that a product has taken since the last call."""
        ends, self.ends = self.ends, self.ends[-1:]
        return (ends[-1] - ends[0]) / max(len(ends) - 1, 1)

    def stop(self) -> float:
        """The slowdown since the last mark."""
        slowdown = self.mark() / self.alone - 1
        self.is_over = True
        self.thread.join()
        return slowdown


def layer_values(index: int) -> Any:
    """No two words of the target's cache are the same, and none is zero."""
    import torch

    words = BLOCKS * BLOCK_SIZE // 8
    return torch.arange(1 + index * words, 1 + (index + 1) * words, device="cuda").view(BLOCKS, -1)


class Side:
    """One process's part. The main process calls its methods through a pipe."""

    def __init__(self, contender: str, name: str) -> None:
        import torch

        torch.zeros(1, device="cuda")
        self.make, self.name = Agent if contender == "agent" else Nixl, name
        self.engines: list[Any] = []
        self.needs_progress = False
        random = np.random.default_rng(1)
        self.ours, self.theirs = (random.permutation(BLOCKS).reshape(-1, PICKED) for _ in range(2))

    def allocate(self) -> None:
        import torch

        self.cache = torch.zeros(REGIONS, BLOCKS, BLOCK_SIZE // 8, dtype=torch.int64, device="cuda")
        for index in range(REGIONS if self.name == "target" else 0):
            self.cache[index] = layer_values(index)
        torch.cuda.synchronize()

    def open(self, has_threads: bool) -> Any:
        self.engines.append(self.make(f"{self.name}{len(self.engines)}", self.cache, has_threads))
        self.needs_progress = not has_threads
        return self.engines[-1].describe()

    def connect(self, description: Any) -> None:
        self.engines[-1].connect(description)

    def start_matmuls(self) -> None:
        self.matmuls = Matmuls()

    def stop_matmuls(self) -> float:
        return self.matmuls.stop()

    def read(self, rounds: int, pause: float) -> tuple[float, float]:
        """Returns the seconds that it took, and those of them in which it was posting."""
        first_blocks = np.arange(REGIONS)[:, None] * BLOCKS
        requests = [
            [(first_blocks + picked).ravel().astype(np.int32) for picked in pair]
            for pair in zip(self.ours, self.theirs)
        ]
        engine, started, start = self.engines[-1], 0, time.perf_counter()
        under_way: list[Any] = []
        posting = 0.0
        while started < rounds or under_way:
            while started < rounds and len(under_way) < IN_FLIGHT:
                before = time.perf_counter()
                under_way.append(engine.start(*requests[started % len(requests)]))
                posting += time.perf_counter() - before
                started += 1
            if pause:
                time.sleep(pause)
            under_way = [one for one in under_way if not engine.has_ended(one)]
        return time.perf_counter() - start, posting

    def check_and_clear(self, rounds: int) -> None:
        import torch

        ours, theirs = (
            torch.tensor(one[:rounds].ravel()).cuda() for one in (self.ours, self.theirs)
        )
        for index, layer in enumerate(self.cache):
            expected = torch.zeros_like(layer)
            expected[ours] = layer_values(index)[theirs]
            if not torch.equal(layer, expected):
                raise RuntimeError("the blocks did not arrive intact")
        self.cache.zero_()
        torch.cuda.synchronize()


def serve(contender: str, name: str, pipe: Connection) -> None:
    side = Side(contender, name)
    pipe.send(None)
    while True:
        while side.needs_progress and not pipe.poll(0.001):
            side.engines[-1].progress()
        method, arguments = pipe.recv()
        pipe.send(getattr(side, method)(*arguments))


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    yield
    os.environ.clear()
    os.environ.update(before)


def weft_preload() -> str:
    """What the weft-run in Weft's Python package would preload for NIXL."""
    import weft

    command = [str(Path(weft.__file__).parent / "bin/weft-run"), "--quiet", "--wheels"]
    return subprocess.check_output([*command, "printenv", "LD_PRELOAD"], text=True).strip()


class Process:
    """A Side in a process of its own."""

    def __init__(self, contender: str, name: str, is_expandable: bool, patience: float) -> None:
        variables = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{is_expandable}"}
        if contender == "nixl-weft":
            variables["LD_PRELOAD"] = weft_preload()
        spawn = multiprocessing.get_context("spawn")
        self.pipe, far = spawn.Pipe()
        self.process = spawn.Process(target=serve, args=(contender, name, far), daemon=True)
        self.patience = patience
        with far, environment(variables):
            self.process.start()

    def __call__(self, method: str, *arguments: Any) -> Any:
        self.pipe.send((method, arguments))
        if not self.pipe.poll(self.patience):
            raise TimeoutError(f"{method} has taken more than {self.patience} s")
        return self.pipe.recv()

    def end(self) -> None:
        self.process.kill()
        self.process.join()


def measure(reader: Process, target: Process, case: str, rounds: int) -> str:
    busy = {"reader-busy": reader, "target-busy": target}.get(case)
    if busy:
        busy("start_matmuls")
    seconds, posting = reader("read", rounds, STEP if case == "polled" else 0)
    slowdown = f"{busy('stop_matmuls'):+18.0%}" if busy else ""
    reader("check_and_clear", rounds)
    return f"{rounds * REQUEST_SIZE / seconds / 1e9:8.1f}{posting / rounds * 1e3:10.2f}{slowdown}"


def run(contender: str, reader: Process, target: Process, cases: list[str], rounds: int) -> None:
    reader("allocate")
    target("allocate")
    for has_threads in (True, False):
        due = [case for case in cases if has_threads or case in CASES_WITHOUT_THREADS]
        if not due:
            continue
        reader("open", has_threads)
        reader("connect", target("open", has_threads))
        measure(reader, target, "idle", min(rounds, BLOCKS // PICKED))  # It imports all it needs.
        for case in due:
            name = contender if has_threads else f"{contender}, no threads"
            print(f"{name:26}{case:13}{measure(reader, target, case, rounds)}", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=200, help="requests for each figure")
    parser.add_argument("--openucx-rounds", type=int, default=4, help="the same on OpenUCX")
    parser.add_argument("--patience", type=float, default=60, help="seconds for any one figure")
    options = parser.parse_args()
    if min(options.rounds, options.openucx_rounds, options.patience) <= 0:
        parser.error("the rounds and the patience must be positive")
    if "libucp" in os.environ.get("LD_PRELOAD", ""):
        parser.error("run this without weft-run: it puts NIXL on Weft by itself")
    for module, users in ("nixl", CONTENDERS[1:]), ("weft", CONTENDERS[:2]):
        if importlib.util.find_spec(module) is None:
            options.contenders = [one for one in options.contenders if one not in users]
    return options


def main() -> None:
    options = parse_options()
    os.environ.update(UCX_TLS="sm,self,tcp,cuda", UCX_NET_DEVICES="lo")
    os.environ.setdefault("NIXL_LOG_LEVEL", "ERROR")
    os.environ.setdefault("UCX_LOG_LEVEL", "error")
    pairs = []
    for contender in options.contenders:
        for is_expandable in (False, True):
            if cases := [one for one in options.cases if (one == "expandable") == is_expandable]:
                sides = [
                    Process(contender, name, is_expandable, options.patience)
                    for name in ("reader", "target")
                ]
                pairs.append((contender, sides, cases))
    for _, sides, _ in pairs:  # They import PyTorch side by side, and then take turns.
        for side in sides:
            side.pipe.recv()

    print(f"{'contender':26}{'case':13}{'GB/s':>8}{'post, ms':>10}{'each matmul takes':>18}")
    has_failed = False
    for contender, (reader, target), cases in pairs:
        rounds = options.openucx_rounds if contender == "nixl-openucx" else options.rounds
        try:
            run(contender, reader, target, cases, rounds)
        except (EOFError, OSError) as error:
            print(f"{contender} has failed: {str(error) or 'a process has ended'}", flush=True)
            has_failed = True
        reader.end()
        target.end()
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
