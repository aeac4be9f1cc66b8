#!/bin/bash
# Usage: contrib/run-tests.sh [CONFIGURE-ARGUMENT]...
# Builds Weft under build/release and runs its tests, whose traffic stays on loopback.
# On Debian and Ubuntu it first installs the packages that are missing.
set -euo pipefail
source "$(dirname "$0")/../buildlib/common.sh"
answer_help "$@"

install_packages "${build_packages[@]}" "${test_packages[@]}"
build release programs "$@"
run_tests release
