#!/bin/bash
# Usage: contrib/soak.sh [--asan] [SECONDS [SEED]]
# Runs random traffic among four processes for SECONDS (30), with kills and reconnects, and checks
# every byte. SEED is 1 by default. It builds under build/release, or with --asan under build/asan,
# unless that is configured already. Its traffic stays on loopback.
set -euo pipefail
source "$(dirname "$0")/../buildlib/common.sh"
answer_help "$@"

name=release arguments=()
if [ "${1:-}" = --asan ]; then
    name=asan arguments=("--enable-sanitizer=address,undefined" CXXFLAGS="-O1 -g1")
    shift
fi
install_packages "${build_packages[@]}" "${test_packages[@]}"
[ -e "$build_root/$name/Makefile" ] || configure_in $name "${arguments[@]}"
make_in $name test/gtest/soak
isolated "$build_root/$name/test/gtest/soak" "$@"
