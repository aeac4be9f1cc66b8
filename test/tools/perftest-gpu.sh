#!/bin/bash
# Usage: test/tools/perftest-gpu.sh [UCX_PERFTEST]
# Validates transfers of device memory. With no argument, it runs the build's tool on the stand-in
# CUDA driver.
source "$(dirname "$0")/../check.sh"

perftest=${1:-$abs_top_builddir/ucx_perftest}
[ $# -gt 0 ] || export LD_LIBRARY_PATH=$abs_top_builddir/test/doubles/cuda/.libs \
    UCX_MODULE_DIR=$abs_top_builddir/weft/.libs
export UCX_NET_DEVICES=lo

# runs TRANSPORT PATH ARGUMENT...: a validated run, whose data take PATH.
runs() {
    UCX_TLS=$1,cuda expect 0 "$2" timeout -s KILL 60 "$perftest" -V -X -n 12 -w 2 -O 4 "${@:3}"
}

# each_test MEMORY TRANSPORT PROTOCOL: PROTOCOL follows the / in the name of a large transfer's.
each_test() {
    local test
    for test in tag_lat tag_bw ucp_am_bw stream_bw ucp_put_lat ucp_put_bw ucp_get; do
        runs "$2" "/$3 over" --pair -t $test -m "$1" --sweep 8:2000000:500
    done
}

refuses() {
    UCX_TLS=$1 expect 1 "$2" timeout -s KILL 60 "$perftest" --pair -n 10 "${@:3}"
}

check "-m cuda" each_test cuda shm zcopy
check "-m cuda-managed" each_test cuda-managed tcp ppln
check "-m host,cuda" each_test host,cuda shm ppln
check "-m cuda,host in pieces" runs shm ppln --pair -t tag_bw -m cuda,host -D iov -s 16,4k:3 -i 8k
check "-m cuda in a loopback, with threads" runs self cuda_ipc -l -t tag_bw -m cuda -s 1M -T 2
check "atomics on device memory fail" refuses shm,cuda '[Uu]nsupported' -t ucp_fadd -m cuda
check "a back end that is left out is named" refuses shm cuda_copy -t tag_lat -m cuda
check "a bare transport takes host memory only" refuses shm,cuda 'host memory only' -t am_lat -x shm -m cuda
finish
