"""Builds the wheel: the Python module, with a whole installed Weft inside its package.

WEFT_CONFIGURE holds arguments for configure. WEFT_PREFIX names an installed Weft to pack instead.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

SOURCE = Path(__file__).resolve().parent
VERSION = re.findall(r"AC_INIT\(\[Weft\], \[(.+?)\]", (SOURCE / "configure.ac").read_text())[0]
# From 3.12 on, one build serves every later version.
STABLE_ABI = sys.version_info >= (3, 12) and not sysconfig.get_config_var("Py_GIL_DISABLED")

# The prefix may hold other software too.
PACKED = (
    *("bin/ucx_info", "bin/ucx_perftest", "bin/weft-*"),
    *("lib/libuc[pstm].so.0", "lib/libweft_*.so.0", "lib/weft/*.so"),
    *("lib/pkgconfig/ucx.pc", "lib/pkgconfig/weft*.pc", "lib/cmake/ucx/*", "lib/cmake/weft/*"),
    *("include/uc[ps]/*/*.h", "include/ucp/api/device/*.h", "include/weft/*"),
)


def require_tools(*tools: str) -> None:
    missing = [tool for tool in tools if not shutil.which(tool)]
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append("Python.h")
    if missing:
        sys.exit(
            f"cannot build Weft without {', '.join(missing)}; on Debian and Ubuntu, install"
            " g++ make autoconf automake libtool pkg-config python3-dev"
        )


def build_environment() -> dict[str, str]:
    defaults = {"CFLAGS": "-O2", "CXXFLAGS": "-O2"}
    for directory in sys.path:
        if Path(directory, "nvidia/cuda_runtime/include/cuda.h").exists():
            defaults.setdefault("CUDA_PATH", str(Path(directory, "nvidia/cuda_runtime").resolve()))
    return defaults | dict(os.environ)


def build_weft(directory: Path) -> Path:
    """Builds and installs Weft in a directory that it empties first. Returns the prefix."""

    def run(*command: str | Path) -> None:
        if subprocess.run(command, cwd=directory, env=build_environment()).returncode != 0:
            sys.exit(f"cannot build Weft: '{' '.join(map(str, command))}' failed; see above")

    require_tools("make")
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    if not (SOURCE / "configure").exists():
        run(SOURCE / "autogen.sh")
    run(
        os.path.relpath(SOURCE / "configure", directory),
        *("--disable-dependency-tracking", "--without-gtest"),
        *shlex.split(os.environ.get("WEFT_CONFIGURE", "")),
        *("--prefix=/weft", "--libdir=/weft/lib"),
    )
    run("make", f"-j{os.environ.get('JOBS') or len(os.sched_getaffinity(0))}")
    run("make", "install-strip", f"DESTDIR={directory}/stage")
    return directory / "stage/weft"


def installed_weft(prefix: Path) -> Path:
    require_tools()
    described = prefix / "lib/pkgconfig/weft.pc"
    if not described.exists():
        sys.exit(f"WEFT_PREFIX={prefix} is not an installed Weft: it has no lib/pkgconfig/weft.pc")
    if f"Version: {VERSION}" not in described.read_text().splitlines():
        sys.exit(f"WEFT_PREFIX={prefix} has another version of Weft than these sources, {VERSION}")
    return prefix


def pack(prefix: Path, package: Path) -> None:
    for folder in ("bin", "lib", "include"):
        shutil.rmtree(package / folder, ignore_errors=True)
    for file in (file for pattern in PACKED for file in prefix.glob(pattern)):
        copy = package / file.relative_to(prefix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
        if copy.suffix == ".0":  # A wheel cannot hold the link that -l looks for.
            copy.with_suffix("").write_text(f"INPUT({copy.name})\n")


class BuildWithWeft(build_ext):
    def run(self) -> None:
        if self.inplace:
            sys.exit("Weft has no editable install; WEFT_PREFIX makes a plain one quick")
        if prefix := os.environ.get("WEFT_PREFIX"):
            tree = installed_weft(Path(prefix))
        else:
            tree = build_weft(Path(self.build_temp, "weft").resolve())
        package = Path(self.build_lib, "weft")
        pack(tree, package)
        self.include_dirs.insert(0, str(package / "include"))
        self.library_dirs.insert(0, str(package / "lib"))
        self.force = True
        super().run()


class WholeSource(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        subprocess.run([SOURCE / "buildlib/copy-tracked.sh", SOURCE, base_dir], check=True)


vendored = (
    nanobind.include_dir(),
    nanobind.source_dir(),
    os.path.join(nanobind.source_dir(), "..", "ext", "robin_map", "include"),
    sysconfig.get_path("include"),
)

setup(
    version=VERSION,
    cmdclass={"build_ext": BuildWithWeft, "sdist": WholeSource},
    options={
        "build": {"build_base": "build/wheel"},
        "bdist_wheel": {"py_limited_api": "cp312"} if STABLE_ABI else {},
    },
    ext_modules=[
        Extension(
            "weft._native",
            ["bindings/python/native.cc"],
            depends=["bindings/python/interpreter.h"],
            libraries=["weft_agent"],
            py_limited_api=STABLE_ABI,
            define_macros=[("Py_LIMITED_API", "0x030C0000")] if STABLE_ABI else [],
            extra_compile_args=[
                *("-std=c++20", "-O1", "-g0", "-fvisibility=hidden", "-fno-strict-aliasing"),
                *(f"-isystem{directory}" for directory in vendored),
            ],
            extra_link_args=["-Wl,--enable-new-dtags,-rpath,$ORIGIN/lib"],
        )
    ],
)
