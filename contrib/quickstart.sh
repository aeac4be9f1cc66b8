#!/bin/bash
# Usage: contrib/quickstart.sh [CONFIGURE-ARGUMENT]...
# Builds Weft, installs it under build/install, and measures latency and bandwidth between two
# processes over shared memory and over TCP. Every message's contents are checked.
# On Debian and Ubuntu it first installs the packages that are missing.
set -euo pipefail
source "$(dirname "$0")/../buildlib/common.sh"
answer_help "$@"

install_packages "${build_packages[@]}"
build release install "$@"

# measure TITLE TRANSPORTS TEST SIZES
measure() {
    echo
    say "$1"
    UCX_TLS=$2 isolated "$build_root/install/bin/ucx_perftest" --pair -t "$3" --sweep "$4" -V
}

measure "Shared memory: latency" sm tag_lat 8:4K:8
measure "Shared memory: bandwidth" sm tag_bw 4K:4M:4
measure "TCP: latency" tcp tag_lat 8:4K:8
measure "TCP: bandwidth" tcp tag_bw 4K:4M:4

echo
say "Weft is in $build_root/install. To run a program on it:"
echo "$build_root/install/bin/weft-run --report mpirun -n 2 ./app"
