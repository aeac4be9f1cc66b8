"""The commands that pip installs. Each turns into the program of that name inside the package.

This is not part of the package, since importing that would load the library for nothing.
"""

import os
import signal
import sys
from functools import partial
from pathlib import Path


def _callers_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to os.environ, which weft-run's command should not inherit."""
    entries = (
        entry.partition(b"=") for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    return {name: value for name, _, value in entries if name}


def _become(name: str) -> None:
    program = Path(__file__).parent / "weft" / "bin" / name
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(program, [str(program), *sys.argv[1:]], _callers_environment())
    except OSError as error:
        sys.exit(f"{name}: cannot run {program}: {error.strerror}; install the weft package again")


ucx_info = partial(_become, "ucx_info")
ucx_perftest = partial(_become, "ucx_perftest")
weft_bench = partial(_become, "weft-bench")
weft_plot = partial(_become, "weft-plot")
weft_run = partial(_become, "weft-run")
