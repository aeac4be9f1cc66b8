#!/usr/bin/env python3
"""Runs one benchmark binary on Weft and on OpenUCX, side by side.

Each row of goals.tsv asks for a speed-up over the better of OpenUCX's default and tuned settings.
Weft runs with its defaults. Exits 1 if a row falls short.
"""

import argparse
import csv
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import (
    HERE,
    TUNED,
    add_prefixes,
    build,
    enter_private_network,
    environment,
    on_library,
    orders,
)

ON_UCP = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_coll": "^sm,ucc",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
}
TIMES = ("us", "ms")
Figure = tuple[float, str]
Run = tuple[list[str], dict[str, str]]
Round = dict[str, Figure | None]


def pack(peer: Path, into: Path) -> None:
    """Copies this folder, and the parts of OpenUCX that it needs as INTO/peer."""
    shutil.copytree(HERE, into, dirs_exist_ok=True, copy_function=shutil.copyfile)
    into.chmod(0o755)
    for program in ("compare.py", "compare_cores.py", "compare_jobs.py", "sweep.py"):
        (into / program).chmod(0o755)
    for folder in ("ucp", "ucs"):
        shutil.copytree(
            peer / "include" / folder, into / "peer/include" / folder, dirs_exist_ok=True
        )
    (into / "peer/lib/ucx").mkdir(parents=True, exist_ok=True)
    for name in (
        "libucp",
        "libucs",
        "libuct",
        "libucm",
        "ucx/libuct_cma",
        "ucx/libuct_cuda",
        "ucx/libucm_cuda",
    ):
        shutil.copyfile(peer / f"lib/{name}.so.0", into / f"peer/lib/{name}.so.0")


def loopback_bytes() -> int:
    return next(
        int(line.split()[1])
        for line in Path("/proc/self/net/dev").read_text().splitlines()
        if "lo:" in line
    )


def failed(command: list[str], reason: str) -> None:
    print(f"  {' '.join(command[1:])}: {reason}", file=sys.stderr)


def measure(command: list[str], settings: dict[str, str]) -> Figure | None:
    """None where the run fails, or claims TCP without the traffic to show for it."""
    before = loopback_bytes()
    try:
        done = subprocess.run(
            command, env=environment(settings), text=True, capture_output=True, timeout=30
        )
    except subprocess.TimeoutExpired:
        failed(command, "no answer in 30 s")
        return None
    if done.returncode != 0:
        failed(
            command, f"exit status {done.returncode}: {(done.stdout + done.stderr).strip()[-200:]}"
        )
        return None
    value, unit = done.stdout.splitlines()[-1].split()
    least = float(value) * 5e7 if unit == "GB/s" else 1e5
    if settings.get("UCX_TLS", "").startswith("tcp") and loopback_bytes() - before < least:
        failed(command, "too few bytes crossed loopback")
        return None
    return float(value), unit


def speedup(ours: Figure, theirs: Figure) -> float:
    return theirs[0] / ours[0] if ours[1] in TIMES else ours[0] / theirs[0]


def run_rounds(runs: dict[str, Run], count: int) -> list[Round]:
    return [{who: measure(*runs[who]) for who in order} for order in orders(list(runs), count)]


def complete_series(rounds: list[Round]) -> dict[str, list[Figure]]:
    series = {who: [figure for one in rounds if (figure := one[who])] for who in rounds[0]}
    return {who: figures for who, figures in series.items() if len(figures) == len(rounds)}


def score(series: dict[str, list[Figure]]) -> float:
    return min(
        (
            statistics.median(map(speedup, series["ours"], series[who]))
            for who in ("default", "tuned")
            if who in series and "ours" in series
        ),
        default=0.0,
    )


def runs_on_ucp(row: dict[str, str], args: argparse.Namespace, programs: Path) -> dict[str, Run]:
    bench = [build("bench", args.peer, programs), *row["bench"].split()]
    peer = on_library(args.peer, row["transports"])
    runs = {
        "ours": (bench, on_library(args.prefix, row["transports"])),
        "default": (bench, peer),
        "tuned": (bench, peer | TUNED),
    }
    if row["limit"]:
        runs["limit"] = ([build("limits", args.peer, programs), *row["limit"].split()], peer)
    return runs


def runs_on_mpi(row: dict[str, str], args: argparse.Namespace, programs: Path) -> dict[str, Run]:
    if not (args.peer / "bin/mpirun").exists():
        sys.exit(f"the mpi rows need Open MPI 5 in {args.peer}, beside OpenUCX")
    launch = [str(args.peer / "bin/mpirun"), "-n", "2", "--bind-to", "core"]
    bench = [*launch, build("mpi", args.peer, programs, "libmpi.so"), *row["bench"].split()]
    peer = on_library(args.peer, row["transports"]) | ON_UCP
    return {
        "ours": ([str(args.prefix / "bin/weft-run"), *bench], peer | {"YARDSTICK_ON_WEFT": "1"}),
        "default": (bench, peer),
    }


def compare_row(row: dict[str, str], args: argparse.Namespace, programs: Path) -> bool:
    runs = (runs_on_mpi if row["group"] == "mpi" else runs_on_ucp)(row, args, programs)
    goal, series = float(row["goal"]), complete_series(run_rounds(runs, args.rounds))
    ratio, unit = score(series), next((figures[0][1] for figures in series.values()), "")
    cells = [
        f"{statistics.median(value for value, _ in series[who]):9.4g}"
        if who in series
        else f"{'failed' if who in runs else '':>9}"
        for who in ("ours", "default", "tuned", "limit")
    ]
    print(
        f"{row['row']:25}{unit:6}{''.join(cells)}{ratio:9.2f}{goal:7g}{'' if ratio >= goal else '  short'}",
        flush=True,
    )
    return ratio >= goal


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_prefixes(parser)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--goals", type=Path, default=HERE / "goals.tsv")
    parser.add_argument(
        "--pack", type=Path, metavar="DIR", help="copy all that another machine needs, and stop"
    )
    parser.add_argument(
        "rows", nargs="*", default=["shm", "tcp"], help="groups or rows of goals.tsv"
    )
    args = parser.parse_args()
    if args.pack:
        pack(args.peer, args.pack)
        return 0
    if not args.prefix:
        parser.error("--prefix is needed")
    with open(args.goals, newline="") as file:
        rows = [
            row
            for row in csv.DictReader(file, delimiter="\t")
            if {row["group"], row["row"]} & set(args.rows)
        ]
    if not rows:
        parser.error("no such group or row")

    enter_private_network()
    with tempfile.TemporaryDirectory() as programs:
        print(f"{'':31}{'ours':>9}{'OpenUCX':>9}{'tuned':>9}{'bare':>9}{'speed-up':>9}{'goal':>7}")
        short = [row["row"] for row in rows if not compare_row(row, args, Path(programs))]
    print(
        f"{len(rows) - len(short)} of {len(rows)} rows at their goal"
        + "".join(f", short: {name}" for name in short)
    )
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
