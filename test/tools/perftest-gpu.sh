#!/bin/bash
# Usage: test/tools/perftest-gpu.sh [UCX_PERFTEST [VENDOR]]
# Validates transfers of device memory, by default CUDA's. With no argument, it runs the build's
# tool on each stand-in driver.
source "$(dirname "$0")/../check.sh"
source "$(dirname "$0")/../doubles/gpu/env.sh"

perftest=${1:-$abs_top_builddir/ucx_perftest}
[ $# -gt 0 ] || use_gpu_doubles "$abs_top_builddir"
export UCX_NET_DEVICES=lo

# runs TRANSPORT PATH ARGUMENT...: a validated run, whose data take PATH.
runs() {
    UCX_TLS=$1,cuda,rocm,ze expect 0 "$2" timeout -s KILL 60 "$perftest" -V -X -n 12 -w 2 -O 4 "${@:3}"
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

# each_size MEMORY PROTOCOL [SETTING]: with DMA-BUF on and off, if a setting is named.
each_size() {
    local value size
    for value in yes no; do
        [ -z "${3:-}" ] || export "$3=$value"
        runs shm 'eager over' --pair -t tag_bw -m "$1" -s 8
        for size in 64k 4M; do
            runs shm "/$2 over" --pair -t tag_bw -m "$1" -s $size -n 4
        done
        [ -n "${3:-}" ] || break
    done
}

# The tool's own filling and checking of device memory are not the test's traffic.
objects_only_to_staged_tests() {
    export UCX_ON_STAGING=error
    runs shm '/zcopy over' --pair -t tag_bw -m cuda -s 1M
    refuses shm,cuda 'over shm is staged' -t tag_bw -m cuda,host -s 1M
}

as_rocm_5() {
    use_gpu_doubles "$abs_top_builddir" 5
    "$@"
}

cuda_cases() {
    check "-m cuda" each_test cuda shm zcopy
    check "-m cuda-managed" each_test cuda-managed tcp ppln
    check "-m host,cuda" each_test host,cuda shm ppln
    check "-m cuda,host in pieces" runs shm ppln --pair -t tag_bw -m cuda,host -D iov -s 16,4k:3 -i 8k
    check "-m cuda in a loopback, with threads" runs self cuda_ipc -l -t tag_bw -m cuda -s 1M -T 2
    check "UCX_ON_STAGING" objects_only_to_staged_tests
    check "atomics on device memory fail" refuses shm,cuda '[Uu]nsupported' -t ucp_fadd -m cuda
    check "a back end that is left out is named" refuses shm cuda_copy -t tag_lat -m cuda
    check "a bare transport takes host memory only" refuses shm,cuda 'host memory only' -t am_lat -x shm -m cuda
}

rocm_cases() {
    check "-m rocm" each_size rocm zcopy UCX_ROCM_COPY_DMABUF
    check "-m rocm-managed" runs tcp ppln --pair -t ucp_get -m rocm-managed -s 64k
    check "rocm_copy is named if it is left out" refuses shm,rocm_ipc rocm_copy -t tag_lat -m rocm
}

ze_cases() {
    check "-m ze-device" each_size ze-device zcopy UCX_ZE_COPY_DMABUF
    check "-m ze-host,ze-managed" runs tcp ppln --pair -t ucp_put_bw -m ze-host,ze-managed -s 64k
    check "ze_copy is named if it is left out" refuses shm,ze_ipc ze_copy -t tag_lat -m ze-device
}

if [ $# -gt 0 ]; then
    "${2:-cuda}_cases"
else
    for vendor in cuda rocm ze; do
        ! has_gpu_module $vendor || "${vendor}_cases"
    done
    ! has_gpu_module rocm || check "-m rocm on ROCm 5" as_rocm_5 each_size rocm zcopy
    ! has_gpu_module cuda ze || check "-m cuda,ze-device" each_size cuda,ze-device ppln
fi
finish
