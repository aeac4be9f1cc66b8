#!/usr/bin/env python3
"""Looks for cliffs: latency and bandwidth from 1 B to 256 MiB, at and between powers of two.

At each size, Weft with default settings must reach 0.9 of OpenUCX's speed, and take at most 1.15
times as long as it does with any protocol forced. Exits 1 if a size falls short.
"""

import argparse
import contextlib
import csv
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import add_prefixes, build, enter_private_network, environment, on_library

TRANSPORTS = {"shm": "sm,tcp", "tcp": "tcp"}
CASES = ("latency", "bandwidth")
SIZES = sorted({factor << power for power in range(28) for factor in (1, 2, 3)} - {3 << 27})
EAGER = {"eager": {"UCX_RNDV_THRESH": "inf", "UCX_UNEXPECTED_BUDGET": "inf"}}
FORCED = {
    transport: EAGER | {name: {"UCX_RNDV_THRESH": "1", "UCX_RNDV_SCHEME": name} for name in names}
    for transport, names in (("shm", ("get_zcopy", "put_zcopy", "am")), ("tcp", ("am",)))
}
LEAST_OF_PEER = 0.9
LEAST_OF_FORCED = 1 / 1.15
Samples = dict[str, list[float]]


class Contender:
    """A connected pair of processes on one library, asleep until it is asked."""

    def __init__(self, program: str, settings: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            [program],
            env=environment(settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def seconds(self, case: str, size: int) -> float:
        print(case, size, file=self.process.stdin, flush=True)
        for line in self.process.stdout or ():
            if line.startswith("seconds "):
                return float(line.split()[1])
        sys.exit(f"the benchmark failed on {case} at {size} bytes")

    def close(self) -> None:
        self.process.communicate()


def speed_against(rival: str, samples: Samples) -> float:
    return statistics.median(
        theirs / ours for ours, theirs in zip(samples["Weft"], samples[rival], strict=True)
    )


def falls_short(rival: str, samples: Samples) -> bool:
    least = LEAST_OF_PEER if rival == "OpenUCX" else LEAST_OF_FORCED
    return speed_against(rival, samples) < least


def sample(contenders: dict[str, Contender], case: str, size: int, rounds: int) -> Samples:
    samples: Samples = {name: [] for name in contenders}
    for turn in range(rounds):
        for name in reversed(contenders) if turn % 2 else contenders:
            samples[name].append(contenders[name].seconds(case, size))
    return samples


def report(transport: str, case: str, size: int, samples: Samples) -> bool:
    best = min(FORCED[transport], key=lambda name: speed_against(name, samples))
    holds = not falls_short("OpenUCX", samples) and not falls_short(best, samples)
    ours, theirs = (figure(case, size, samples[name]) for name in ("Weft", "OpenUCX"))
    print(
        f"{transport:4}{case:10}{size:10}{ours:10.4g}{theirs:10.4g}"
        f"{speed_against('OpenUCX', samples):10.2f}{speed_against(best, samples):10.2f} {best}"
        f"{'' if holds else '  short'}",
        flush=True,
    )
    return holds


def figure(case: str, size: int, seconds: list[float]) -> float:
    """Microseconds for a latency, and GB/s for a bandwidth."""
    typical = statistics.median(seconds)
    return typical * 1e6 if case == "latency" else size / typical * 1e-9


def plot(results: dict[int, dict[str, Samples]], prefix: Path, picture: Path, title: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("Weft", "OpenUCX"):
            with open(f"{folder}/{name}.csv", "w", newline="") as file:
                table = csv.writer(file)
                table.writerow(["size", "Latency (µs)", "GB/s"])
                table.writerows(
                    [size, *(figure(case, size, by_case[case][name]) for case in CASES)]
                    for size, by_case in results.items()
                )
        panels = ["-y", "Latency (µs):log", "-y", "GB/s"]
        curves = [f"{name}={folder}/{name}.csv" for name in ("Weft", "OpenUCX")]
        command = [str(prefix / "bin/weft-plot"), "-o", str(picture), "-t", title]
        subprocess.run([*command, *panels, *curves], check=True)


def sweep(transport: str, program: str, args: argparse.Namespace) -> int:
    """Returns how many measurements fall short."""
    ours = on_library(args.prefix, TRANSPORTS[transport])
    settings = {"Weft": ours, "OpenUCX": on_library(args.peer, TRANSPORTS[transport])}
    settings |= {name: ours | forced for name, forced in FORCED[transport].items()}
    results: dict[int, dict[str, Samples]] = {}
    short = 0
    with contextlib.ExitStack() as stack:
        contenders = {
            name: stack.enter_context(contextlib.closing(Contender(program, chosen)))
            for name, chosen in settings.items()
        }
        for case in CASES:
            for size in (size for size in SIZES if args.least <= size <= args.most):
                samples = sample(contenders, case, size, args.rounds)
                results.setdefault(size, {})[case] = samples
                short += not report(transport, case, size, samples)
    if args.plots:
        title = f"Tagged messages over {transport}"
        plot(results, args.prefix, args.plots / f"sweep-{transport}.svg", title)
    return short


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_prefixes(parser)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--least", type=int, default=SIZES[0], metavar="BYTES")
    parser.add_argument("--most", type=int, default=SIZES[-1], metavar="BYTES")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="draw sweep-TRANSPORT.svg there")
    parser.add_argument("transports", nargs="*", default=list(TRANSPORTS), help="shm or tcp")
    args = parser.parse_args()
    if not args.prefix:
        parser.error("--prefix is needed")
    if not set(args.transports) <= set(TRANSPORTS):
        parser.error("a transport is shm or tcp")
    if args.rounds < 1 or not any(args.least <= size <= args.most for size in SIZES):
        parser.error("--rounds, --least and --most leave nothing to measure")

    enter_private_network()
    print(
        f"{'µs, GB/s':14}{'size':>10}{'ours':>10}{'OpenUCX':>10}{'speed-up':>10}{'of forced':>10}"
    )
    with tempfile.TemporaryDirectory() as programs:
        program = build("sweep", args.peer, Path(programs))
        short = sum(sweep(transport, program, args) for transport in args.transports)
    print(f"{short} short")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
