#!/usr/bin/env python3
"""Measures what streams, copy threads and encryption give one pair of unpinned processes.

It wants 16 idle cores. Each round makes every run once. Exits 1 if a ratio falls short.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import add_prefixes, build, enter_private_network, environment, on_library, orders

ONE_STREAM = {"UCX_TCP_STREAMS": "1"}
ENCRYPTED = {"UCX_TCP_ENCRYPT": "y"}
NO_THREADS = {"UCX_COPY_THREADS": "0"}
BARE = "bare, 8 streams"


@dataclass(frozen=True)
class Row:
    transports: str
    bench: str
    variants: dict[str, dict[str, str]]
    goals: tuple[tuple[str, str, float], ...] = ()  # A run, what it is held against, and the ratio.


def over_tcp(bench: str) -> Row:
    variants = {
        "one stream": ONE_STREAM,
        "encrypted": ENCRYPTED,
        "encrypted, one stream": ENCRYPTED | ONE_STREAM,
    }
    goals = (("default", "one stream", 3.5), ("default", BARE, 0.75), ("encrypted", "default", 0.6))
    return Row("tcp", bench, variants, goals)


def local(bench: str, *goals: tuple[str, str, float]) -> Row:
    return Row("sm", bench, {"no threads": NO_THREADS, "OpenUCX": {}}, goals)


ROWS = {
    "tcp-16m": over_tcp("bandwidth 16777216"),
    "tcp-get-32k": over_tcp("get-blocks 32768"),
    "tcp-put-4k": Row("tcp", "put-blocks 4096", {"one stream": ONE_STREAM}),
    "tcp-latency-8": Row("tcp", "latency 8", {"one stream": ONE_STREAM, "encrypted": ENCRYPTED}),
    "shm-get-4k": local("get-blocks 4096", ("default", "OpenUCX", 6)),
    "shm-put-4k": local("put-blocks 4096", ("default", "OpenUCX", 6)),
    "shm-16m": local("bandwidth 16777216"),
    "cuda-tcp-16m": Row("tcp,cuda_copy", "bandwidth 16777216 cuda", {"one stream": ONE_STREAM}),
    "cuda-tcp-get-32k": Row("tcp,cuda_copy", "get-blocks 32768 cuda", {"one stream": ONE_STREAM}),
}


@dataclass(frozen=True)
class Result:
    cores: float
    figure: float
    unit: str


def measure(command: list[str], settings: dict[str, str]) -> Result:
    done = subprocess.run(
        command, env=environment(settings), text=True, capture_output=True, timeout=60
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed: {(done.stdout + done.stderr).strip()[-400:]}")
    cores, _, figure, unit = done.stdout.split()[-4:]
    return Result(float(cores), float(figure), unit)


def compare_row(name: str, args: argparse.Namespace, programs: Path) -> bool:
    row = ROWS[name]
    bench = [build("bench", args.peer, programs), *row.bench.split(), "unpinned"]
    variants: dict[str, dict[str, str]] = {"default": {}, **row.variants}
    runs = {
        who: (
            bench,
            on_library(args.peer if who == "OpenUCX" else args.prefix, row.transports) | more,
        )
        for who, more in variants.items()
    }
    if any(base == BARE for _, base, _ in row.goals):
        runs[BARE] = ([build("cores", args.peer, programs), "8"], on_library(args.peer, "tcp"))
    rounds = [{who: measure(*runs[who]) for who in one} for one in orders(list(runs), args.rounds)]

    print(name)
    for who in runs:
        figure = statistics.median(one[who].figure for one in rounds)
        cores = statistics.median(one[who].cores for one in rounds)
        print(f"  {who:24}{figure:8.3g} {rounds[0][who].unit:5}{cores:6.1f} cores")
    is_met = True
    for who, base, goal in row.goals:
        ratio = statistics.median(one[who].figure / one[base].figure for one in rounds)
        print(f"  {who} / {base}: {ratio:.2f}, goal {goal:g}{'' if ratio >= goal else '  short'}")
        is_met = is_met and ratio >= goal
    sys.stdout.flush()
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_prefixes(parser)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; by default all but cuda")
    args = parser.parse_args()
    if not args.prefix:
        parser.error("--prefix is needed")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")

    enter_private_network()
    with tempfile.TemporaryDirectory() as programs:
        names = args.rows or [name for name in ROWS if not name.startswith("cuda")]
        met = [compare_row(name, args, Path(programs)) for name in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
