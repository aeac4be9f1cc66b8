#!/bin/bash
# Usage: contrib/run-tests.sh [CONFIGURE-ARGUMENT]...
# Builds Weft under build/release and runs its tests, whose traffic stays on loopback.
# Two test programs run at a time, or with JOBS=1 one.
# On Debian and Ubuntu it first installs the packages that are missing.
set -euo pipefail
source "$(dirname "$0")/../buildlib/common.sh"
answer_help "$@"

install_packages "${build_packages[@]}" "${test_packages[@]}"
build release programs "$@"
side_by_side=()
if [ "$jobs" -gt 1 ] && unshare_privilege >/dev/null; then
    # One program leaves about half of two cores idle. More than two would starve those that spin.
    side_by_side=(-j 2 TEST_LOCK= TEST_WRAPPER="$root/test/own-network.sh")
fi
run_tests release "${side_by_side[@]}"
