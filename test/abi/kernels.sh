#!/bin/bash
# The installed headers of the device-side API compile into kernels at every level, with no warning.
source "${abs_top_srcdir:?}/test/check.sh"

nvcc=${CUDA_HOME:-/usr/local/cuda}/bin/nvcc
[ -x "$nvcc" ] || skip_all "only nvcc compiles kernels, and there is no $nvcc"

check "kernels compile" "$nvcc" -Werror all-warnings -arch=sm_80 -cubin -DDEVICE_API=wefts_headers \
    -I"${staged_includedir:?}" "$abs_top_srcdir/test/gpu_cases/device_api.cu"
finish
