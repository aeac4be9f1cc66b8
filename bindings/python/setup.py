"""Builds the extension against the installed Weft that pkg-config finds."""

import os
import shlex
import subprocess
import sys
import sysconfig

import nanobind
from setuptools import Extension, setup


def ask_pkg_config(option: str) -> list[str]:
    try:
        return shlex.split(subprocess.check_output(["pkg-config", option, "weft-agent"], text=True))
    except (OSError, subprocess.CalledProcessError):
        sys.exit("cannot find Weft: install it, and set PKG_CONFIG_PATH to PREFIX/lib/pkgconfig")


libdir = os.path.realpath(ask_pkg_config("--libs-only-L")[0].removeprefix("-L"))
vendored = (
    nanobind.include_dir(),
    nanobind.source_dir(),
    os.path.join(nanobind.source_dir(), "..", "ext", "robin_map", "include"),
    sysconfig.get_path("include"),
)
# From 3.12 on, one build serves every later version.
stable = sys.version_info >= (3, 12) and not sysconfig.get_config_var("Py_GIL_DISABLED")

setup(
    version=ask_pkg_config("--modversion")[0],
    options={"bdist_wheel": {"py_limited_api": "cp312"}} if stable else {},
    ext_modules=[
        Extension(
            "weft._native",
            ["native.cc"],
            py_limited_api=stable,
            define_macros=[("Py_LIMITED_API", "0x030C0000")] if stable else [],
            extra_compile_args=[
                *("-std=c++20", "-O1", "-g0", "-fvisibility=hidden", "-fno-strict-aliasing"),
                *(f"-isystem{directory}" for directory in vendored),
                *ask_pkg_config("--cflags"),
            ],
            # The first run path lets a package in PREFIX/lib/python move with its tree.
            extra_link_args=[
                f"-Wl,--enable-new-dtags,-rpath,$ORIGIN/../..:{libdir}",
                *ask_pkg_config("--libs"),
            ],
        )
    ],
)
