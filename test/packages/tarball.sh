#!/bin/bash
# Usage: test/packages/tarball.sh [CONFIGURE-ARGUMENT]...
# The tarball holds the tracked files and what Autotools adds, whatever was configured, and
# `make distcheck` passes with these arguments.
source "$(dirname "$0")/support.sh"
install_packages "${build_packages[@]}" "${test_packages[@]}" git
configure_in dist "${dependencies[@]/#/--without-}"

# holds_the_tracked_files TARBALL
holds_the_tracked_files() {
    local generated='^(Makefile.in|aclocal.m4|config.h.in|configure|buildlib/(aux/.*|tracked-files))$'
    diff <(git -C "$root" ls-files | sort) <(tar -tf "$1" | cut -d / -f 2- | grep -vE "/$|^$|$generated" | sort)
}

is_complete() {
    make_in dist dist
    holds_the_tracked_files "$build_root"/dist/weft-*.tar.gz
}

makes_itself_again() {
    tar -xf "$build_root"/dist/weft-*.tar.gz --strip-components=1
    ./configure
    make dist
    holds_the_tracked_files weft-*.tar.gz
}

passes_distcheck() {
    quietly "$build_root/dist/distcheck.log" isolated make -C "$build_root/dist" -j "$jobs" distcheck \
        DISTCHECK_CONFIGURE_FLAGS="${*@Q}"
}

check "the tarball holds the tracked files" is_complete
check "the tarball makes the same tarball" makes_itself_again
check "make distcheck" passes_distcheck "$@"
finish
