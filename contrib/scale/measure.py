#!/usr/bin/env python3
"""Measures how Weft's costs grow with peers, queued messages and threads, beside OpenUCX if given.

Prints a Markdown table, and exits 1 if Weft misses a goal. docs/scaling.md explains the rows.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


class Row(NamedTuple):
    name: str
    transport: str
    command: str
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def goal(self) -> str:
        if self.at_most is not None:
            return f"≤ {self.at_most:g}"
        return "" if self.at_least is None else f"≥ {self.at_least:g}"

    def is_met_by(self, figure: float) -> bool:
        return (self.at_most is None or figure <= self.at_most) and figure >= (self.at_least or 0)


ROWS = [
    Row("peers-latency", "sm", "peers latency 256", "µs", 1.2),
    Row("peers-wake", "sm", "peers wake 256", "µs", 10),
    Row("peers-wake-tail", "sm", "peers wake-tail 256", "µs"),
    *(
        Row(f"match-{queue}-{kind}", "self", f"matching {queue} {how} 100000", "µs", goal)
        for queue in ("posted", "unexpected")
        for kind, how, goal in (
            ("exact", "last 0", 1.2),
            ("masked", "last 1", 1.2),
            ("12-masks", "last 12", 1.2),
            ("random", "random 0", None),
        )
    ),
    Row("threads-own", "self", "threads own", "Mmsg/s", at_least=1.8),
    Row("threads-apart", "self", "threads apart", "Mmsg/s"),
    Row("threads-shared", "self", "threads shared", "Mmsg/s", at_least=0.5),
    *(
        Row(f"{name}-{what}", transport, f"footprint {what} 64", unit, goal)
        for name, transport in (("shm", "sm"), ("tcp", "tcp"))
        for what, unit, goal in (
            ("resident", "KiB", 64),
            ("tables", "KiB", None),
            ("descriptors", "", 1),
            ("time", "µs", None),
        )
    ),
]


def enter_private_network() -> None:
    """Restarts this program where loopback is the only interface."""
    if "SCALE_ISOLATED" not in os.environ:
        flags = "-n" if os.geteuid() == 0 else "-rn"
        script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
        command = ["unshare", flags, "sh", "-c", script, "sh", sys.executable, *sys.argv]
        os.execvpe("unshare", command, {**os.environ, "SCALE_ISOLATED": "1"})


def build(name: str, prefix: Path, into: Path) -> None:
    command = ["cc", "-O2", "-pthread", f"-I{prefix}/include", f"{HERE / name}.c"]
    subprocess.run([*command, "-o", into / name, f"-L{prefix}/lib", "-l:libucp.so.0"], check=True)


def measure(row: Row, programs: Path, prefix: Path) -> list[float]:
    """The figure, then the two values of which it is the ratio, if it is one. Empty on failure."""
    name, *arguments = row.command.split()
    settings = {key: value for key, value in os.environ.items() if not key.startswith("UCX_")}
    settings |= {"LD_LIBRARY_PATH": str(prefix / "lib"), "UCX_TLS": row.transport}
    try:
        done = subprocess.run(
            [programs / name, *arguments], env=settings, text=True, capture_output=True, timeout=20
        )
        if done.returncode == 0:
            return [float(word) for word in done.stdout.splitlines()[-1].split()]
        reason = f"exit status {done.returncode}: {(done.stdout + done.stderr).strip()[-200:]}"
    except subprocess.TimeoutExpired:
        reason = "no answer in 20 s"
    print(f"{row.name} on {prefix}: {reason}", file=sys.stderr)
    return []


def number(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def cell(row: Row, values: list[float]) -> str:
    if not values:
        return "failed"
    figure, *compared = map(number, values)
    if compared:
        return f"{figure}× ({' to '.join(compared)} {row.unit})"
    return f"{figure} {row.unit}".strip()


def report(row: Row, programs: Path, prefixes: list[Path]) -> bool:
    results = [measure(row, programs, prefix) for prefix in prefixes]
    ours, *theirs = (cell(row, values) for values in results)
    is_met = bool(results[0]) and row.is_met_by(results[0][0])
    cells = [f"`{row.name}`", row.goal(), ours if is_met else f"**{ours}**", *theirs]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True, help="where Weft is installed")
    parser.add_argument("--peer", type=Path, help="where OpenUCX is installed")
    parser.add_argument("rows", nargs="*", help="names of rows, or their beginnings; default: all")
    args = parser.parse_args()
    prefixes = [prefix.resolve() for prefix in (args.prefix, args.peer) if prefix]
    for prefix in prefixes:
        if not (prefix / "lib/libucp.so.0").exists():
            parser.error(f"{prefix} has no lib/libucp.so.0")
    for wanted in args.rows:
        if not any(row.name.startswith(wanted) for row in ROWS):
            parser.error(f"no row '{wanted}'; there are: {' '.join(row.name for row in ROWS)}")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the measurements need two cores")
    rows = [row for row in ROWS if row.name.startswith(tuple(args.rows or [""]))]

    enter_private_network()
    with tempfile.TemporaryDirectory() as programs:
        for name in {row.command.split()[0] for row in rows}:
            build(name, prefixes[0], Path(programs))
        print("| Row | Goal | Weft |" + (" OpenUCX |" if args.peer else ""))
        print("|---|--:|" + "--:|" * len(prefixes))
        missed = [row.name for row in rows if not report(row, Path(programs), prefixes)]
    if missed:
        print(f"\nShort of the goal: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
