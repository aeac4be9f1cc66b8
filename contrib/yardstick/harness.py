"""What the scripts of this folder share."""

import argparse
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
TUNED = {
    "UCX_TCP_TX_SEG_SIZE": "512k",
    "UCX_TCP_RX_SEG_SIZE": "512k",
    "UCX_POSIX_ERROR_HANDLING": "y",
    "UCX_SYSV_ERROR_HANDLING": "y",
    "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on",
}


def add_prefixes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--peer", type=prefix_of_ucp, required=True, help="prefix of OpenUCX 1.22")
    parser.add_argument("--prefix", type=prefix_of_ucp, help="prefix in which Weft is installed")


def prefix_of_ucp(text: str) -> Path:
    if not (Path(text) / "lib/libucp.so.0").exists():
        raise argparse.ArgumentTypeError(f"{text} holds no lib/libucp.so.0")
    return Path(text).resolve()


def enter_private_network() -> None:
    """Restarts this program where loopback is the only interface, and brings that up."""
    if "YARDSTICK_ISOLATED" not in os.environ:
        flags = "-n" if os.geteuid() == 0 else "-rn"
        os.execvpe(
            "unshare",
            ["unshare", flags, sys.executable, *sys.argv],
            {**os.environ, "YARDSTICK_ISOLATED": "1"},
        )
    set_flags, up_and_running = 0x8914, 0x41
    with socket.socket() as probe:
        fcntl.ioctl(probe, set_flags, struct.pack("16sH22x", b"lo", up_and_running))


def build(name: str, peer: Path, into: Path, library: str = "libucp.so.0") -> str:
    """Compiles NAME.c against the peer's headers, unless it has been, and returns the program."""
    program = into / name
    if not program.exists():
        sources = [f"-I{peer}/include", str(HERE / f"{name}.c")]
        libraries = [f"-L{peer}/lib", f"-Wl,-rpath-link,{peer}/lib", f"-l:{library}", "-ldl"]
        optimisation = "-O3" if name == "mpi" else "-O2"  # Its loops stand for a solver's.
        subprocess.run(["gcc", optimisation, "-w", *sources, "-o", program, *libraries], check=True)
    return str(program)


def on_library(prefix: Path, transports: str) -> dict[str, str]:
    search = os.pathsep.join(filter(None, [str(prefix / "lib"), os.environ.get("LD_LIBRARY_PATH")]))
    return {"LD_LIBRARY_PATH": search, "UCX_TLS": transports, "UCX_WARN_UNUSED_ENV_VARS": "n"}


def environment(settings: dict[str, str], dropped: tuple[str, ...] = ("UCX_",)) -> dict[str, str]:
    """The caller's own settings would make the two libraries' runs differ."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(dropped)}
    return kept | settings


def orders(names: list[str], rounds: int) -> list[list[str]]:
    """Each round starts with a different run, so that none always goes first."""
    return [names[i % len(names) :] + names[: i % len(names)] for i in range(rounds)]
