#!/usr/bin/env python3
"""Runs jobs.c on many ranks of one Open MPI: on Weft, on OpenUCX, and on Open MPI's own transports.

A job is RANKS, RANKS:tcp, or RANKS:crowded for twice as many ranks as cores. A row's speed-up is
the median of its paired ratios to OpenUCX. Exits 1 if a row is under the floor of its job, or the
job's geometric mean is under its goal.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness import HERE, TUNED, add_prefixes, enter_private_network, environment, orders

JOBS = ("2", "8", "16", "8:tcp", "32:crowded")
FLOOR_AND_GOAL = {"shm": (0.97, 1.3), "tcp": (0.97, 1.8), "crowded": (0.9, 1.1)}
BOUND = ["--use-hwthread-cpus", "--bind-to", "hwthread"]
CROWDED = ["--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
COMPONENTS = ["--mca", "coll", "^ucc,hcoll,sm,han,xhc", "--mca", "osc", "^ucx"]
NO_SSH = {"OMPI_MCA_plm_rsh_agent": "false", "PRTE_MCA_plm_ssh_agent": "false"}
Figures = dict[str, float]


@dataclass
class Job:
    name: str
    ranks: int
    mode: str
    rounds: list[dict[str, Figures]] = field(default_factory=list)


def parse_job(text: str) -> Job:
    ranks, _, mode = text.partition(":")
    mode = mode or "shm"
    if not ranks.isdecimal() or int(ranks) < 2 or int(ranks) % 2 or mode not in FLOOR_AND_GOAL:
        raise argparse.ArgumentTypeError(
            f"{text} is not RANKS, RANKS:tcp or RANKS:crowded, with an even number of ranks"
        )
    return Job(text, int(ranks), mode)


def parse_setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text} is not NAME=VALUE")
    return name, value


def mpi_program(name: str, args: argparse.Namespace) -> str:
    return str(args.mpi / "bin" / name) if args.mpi else name


def build_jobs(into: Path, args: argparse.Namespace) -> str:
    program = str(into / "jobs")
    command = [mpi_program("mpicc", args), "-O3", str(HERE / "jobs.c"), "-o", program]
    subprocess.run(
        [*command, "-ldl", "-Wl,--allow-shlib-undefined"],
        env=os.environ | {"OMPI_CC": "gcc"},
        check=True,
    )
    return program


def on_ucp(prefix: Path, mode: str) -> dict[str, str]:
    libraries = (f"{prefix}/lib/lib{name}.so.0" for name in ("ucp", "uct", "ucs", "ucm"))
    return {
        "LD_PRELOAD": ":".join(libraries),
        "UCX_TLS": "self,tcp" if mode == "tcp" else "self,sm",
        "UCX_WARN_UNUSED_ENV_VARS": "n",
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_btl": "self",
        "OMPI_MCA_opal_common_ucx_tls": "any",
        "OMPI_MCA_opal_common_ucx_devices": "any",
    }


def settings_for(who: str, mode: str, args: argparse.Namespace) -> dict[str, str]:
    if who == "ours" and args.prefix != args.peer:
        return on_ucp(args.prefix, mode) | {"YARDSTICK_ON_WEFT": "1"} | dict(args.set)
    if who != "ob1":  # With the peer as the prefix too, the ratios show the noise.
        return on_ucp(args.peer, mode) | (TUNED if mode == "tcp" else {})
    return {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,tcp" if mode == "tcp" else "self,vader",
        "OMPI_MCA_btl_tcp_if_include": "lo",
    }


def launcher(job: Job, args: argparse.Namespace) -> list[str]:
    is_crowded = job.mode == "crowded"
    cores = sorted(os.sched_getaffinity(0))[: job.ranks // 2 if is_crowded else job.ranks]
    if not is_crowded and len(cores) < job.ranks:
        sys.exit(f"{job.ranks} ranks need as many cores, and there are {len(cores)}")
    limits = ["timeout", "-k", "2", "90", "taskset", "-c", ",".join(map(str, cores))]
    mpirun = [mpi_program("mpirun", args), "--allow-run-as-root", "-n", str(job.ranks)]
    return [*limits, *mpirun, *(CROWDED if is_crowded else BOUND), *COMPONENTS]


def measure(who: str, job: Job, program: str, args: argparse.Namespace) -> Figures:
    settings = [f"{name}={value}" for name, value in settings_for(who, job.mode, args).items()]
    done = subprocess.run(
        [*launcher(job, args), "env", *settings, program, args.only],
        env=environment(NO_SSH, dropped=("UCX_", "OMPI_MCA_")),
        text=True,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    rows = re.findall(r"^([a-z][\w-]*) ([\d.e+]+)$", done.stdout, re.MULTILINE)
    if done.returncode != 0 or not rows:
        reason = f"exit status {done.returncode}" if done.returncode else "no row was measured"
        output = (done.stdout + done.stderr)[-600:]
        sys.exit(f"{who} on {job.ranks} ranks, {job.mode}: {reason}\n{output}".strip())
    return {row: float(value) for row, value in rows}


def report(job: Job) -> tuple[bool, str]:
    """Prints the job's table. Returns whether the job meets its goals, and its summary."""
    floor, goal = FLOOR_AND_GOAL[job.mode]
    names = list(job.rounds[0])
    title = f"{job.ranks} ranks, {job.mode}"
    print(f"{title:24}{''.join(f'{who:>11}' for who in names)}{'speed-up':>9}")
    ratios = {
        row: statistics.median(one["OpenUCX"][row] / one["ours"][row] for one in job.rounds)
        for row in job.rounds[0]["ours"]
    }
    short = [row for row, ratio in ratios.items() if ratio < floor]
    for row, ratio in ratios.items():
        medians = (statistics.median(one[who][row] for one in job.rounds) for who in names)
        cells = "".join(f"{median:11.4g}" for median in medians)
        print(f"{row:24}{cells}{ratio:9.2f}{'  short' if row in short else ''}", flush=True)
    mean = statistics.geometric_mean(ratio for row, ratio in ratios.items() if row != "memory")
    worst = min(ratios, key=lambda row: ratios[row])
    summary = (
        f"{job.name}: mean {mean:.2f} (goal {goal}), worst {worst} {ratios[worst]:.2f}, "
        f"{len(short)} of {len(ratios)} under {floor}"
    )
    return not short and mean >= goal, summary


def compare_job(job: Job, program: str, args: argparse.Namespace) -> tuple[bool, str]:
    names = ["ours", "OpenUCX"] if args.no_ob1 else ["ours", "OpenUCX", "ob1"]
    for order in orders(names, args.rounds):
        job.rounds.append({who: measure(who, job, program, args) for who in order})
        if args.json:  # After each round, so that a run which is cut short keeps its figures.
            args.json.write_text(json.dumps([asdict(each) for each in args.jobs], indent=1) + "\n")
    return report(job)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_prefixes(parser)
    parser.add_argument("--mpi", type=Path, help="prefix of Open MPI, if it is not on PATH")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="only the rows whose names hold this"
    )
    parser.add_argument(
        "--set",
        type=parse_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="try a setting of Weft's",
    )
    parser.add_argument("--no-ob1", action="store_true", help="leave out Open MPI's own transports")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the figures of every round")
    parser.add_argument(
        "jobs",
        nargs="*",
        type=parse_job,
        default=list(map(parse_job, JOBS)),
        help=f"by default {' '.join(JOBS)}",
    )
    args = parser.parse_args()
    if not args.prefix:
        parser.error("--prefix is needed")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not shutil.which(mpi_program("mpicc", args)):
        parser.error(f"there is no {mpi_program('mpicc', args)}; give Open MPI's prefix with --mpi")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}")
    return args


def main() -> int:
    args = parse_arguments()
    enter_private_network()
    with tempfile.TemporaryDirectory() as programs:
        program = build_jobs(Path(programs), args)
        results = [compare_job(job, program, args) for job in args.jobs]
    for _, summary in results:
        print(summary)
    return 0 if all(is_met for is_met, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
