#!/bin/bash
# Usage: test/rdma/count-instructions.sh BUILD
# Prints how many instructions one 8-byte ucp_tag_send_nbx takes in a ping-pong, as callgrind counts
# them: over shared memory, and over rc on the stand-in adapters, without their own ibv_post_send.
set -euo pipefail
source "$(dirname "$0")/../../buildlib/common.sh"
answer_help "$@"
export abs_top_builddir=${1:?name an optimised build, after make check}
profile=$(mktemp)
trap 'rm "$profile"' EXIT

# total TRANSPORT SENDS
total() {
    UCX_TLS=$1 isolated "$root/test/rdma/on-double.sh" valgrind --quiet --tool=callgrind --fair-sched=yes \
        --callgrind-out-file="$profile" --toggle-collect=ucp_tag_send_nbx \
        "$abs_top_builddir/ucx_perftest" -l -t tag_lat -s 8 -w 0 -n "$2" >/dev/null
    callgrind_annotate --inclusive=yes --auto=no --threshold=100 "$profile" | tr -d , | awk '
        /PROGRAM TOTALS/ { all = $1 }
        /wire.cc:weft::verbs_double::post_send\([^)]*\) \[/ { adapter = $1 }
        END { print all - adapter }'
}

# The difference of two runs leaves out what happens only once.
for transport in shm rc; do
    echo "$transport: $((($(total $transport 3000) - $(total $transport 1000)) / 2000))"
done
