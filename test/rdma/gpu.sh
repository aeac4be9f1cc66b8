#!/bin/bash
# Usage: gpu.sh BUILD [VENDOR]...
# The stand-in GPUs over rc, with DMA-BUF on and off. on-double.sh and in-guest.sh run it, and
# provide the adapters.
source "$(dirname "$0")/../check.sh"
source "$(dirname "$0")/../doubles/gpu/env.sh"
build=${1:?usage: gpu.sh BUILD [VENDOR]...}
use_gpu_doubles "$build"

# The stand-in adapters join only the workers of one process, and the guest is slow.
if [ "${WEFT_TEST_RDMA:?}" = double ]; then
    ends=-l filter='*Rdma*'
else
    ends=--pair filter='GpuRdma.RendezvousReadsFromIt/*:ZeRdma.BrokenWord*'
fi

# perftest VENDOR MEMORY DMABUF PROTOCOL
perftest() {
    local size protocol=eager
    export UCX_TLS=rc,$1_copy "UCX_${1^^}_COPY_DMABUF=$3"
    for size in 8 64k 4M; do
        expect 0 "$protocol over rc" "$build/ucx_perftest" $ends -t tag_bw -m "$2" -s $size -V -X -n 2 -w 0
        protocol=$4
    done
}

for vendor in "${@:2}"; do
    has_gpu_module "$vendor" || continue
    WEFT_TEST_GPU=$vendor "$build/test/gtest/test_gpu" --gtest_filter="$filter" ||
        check "test_gpu for $vendor" false
    memory=${vendor/ze/ze-device}
    check "ucx_perftest -m $memory with DMA-BUF" perftest "$vendor" "$memory" yes rndv/get/zcopy
    check "ucx_perftest -m $memory without" perftest "$vendor" "$memory" no rndv/send/ppln
done
finish
