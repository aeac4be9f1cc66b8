#!/bin/bash
# What ucx_info says of Intel's and AMD's GPUs, and Weft beside their real libraries where the
# machine has no such GPU.
source "${abs_top_srcdir:?}/test/check.sh"
source "$abs_top_srcdir/test/doubles/gpu/env.sh"
build=${abs_top_builddir:?}
export UCX_MODULE_DIR=$build/weft/.libs UCX_NET_DEVICES=lo
has_gpu_module rocm ze || skip_all "this build lacks the ROCm module or the Level Zero one"

# entry NAME [SETTING=VALUE]...: what ucx_info -d says of one transport. It must not complain.
entry() {
    env "${@:2}" "$build/ucx_info" -d 2>errors | sed -n "/Transport: $1/,/^#\$/p"
    [ ! -s errors ] || fail "$(cat errors)"
}

describes_gpus() {
    use_gpu_doubles "$build"
    entry ze_copy >ze
    expect 0 'GPU 1: Stand-in Intel GPU 1, 4 GiB, with DMA-BUF$' cat ze
    expect 0 'Transport: ze_copy, ze_ipc$' cat ze
    expect 0 'IPC: offered$' cat ze
    expect 0 'DMA-BUF: works$' cat ze
    entry rocm_copy >rocm
    expect 0 'GPU 1: Stand-in AMD GPU 1, 4 GiB, at .*, HIP 6\.3$' cat rocm
    expect 0 'IPC: offered$' cat rocm
    expect 0 'DMA-BUF: works$' cat rocm
    expect 0 'Memory types: .*rocm, .*ze-device' "$build/ucx_info" -d
}

says_why_there_is_no_dmabuf() {
    use_gpu_doubles "$build" 5
    expect 0 'DMA-BUF: .* lacks hsa_amd_portable_export_dmabuf' entry rocm_copy
    expect 0 'DMA-BUF: UCX_ZE_COPY_DMABUF is no' entry ze_copy UCX_ZE_COPY_DMABUF=no
    export GPU_DOUBLE_TRAITS=no_dmabuf
    expect 0 'DMA-BUF: .* cannot export memory$' entry ze_copy
    expect 1 'Unavailable: .* set UCX_ZE_COPY_DMABUF=try' env UCX_ZE_COPY_DMABUF=yes "$build/ucx_info" -d
}

says_why_each_is_absent() {
    expect 0 'Unavailable: .* no driver has found a GPU; check' entry ze_copy
    expect 0 'Unavailable: .* hipErrorNoDevice; check' entry rocm_copy
    expect 0 'Unavailable: .* UCX_TLS leaves out ze_copy' entry ze_copy UCX_TLS=^ze
    expect 0 'Unavailable: .*rocm, .*ze-device' "$build/ucx_info" -d
}

is_silent() {
    compile -I"$abs_top_srcdir/src" "$abs_top_srcdir/test/tools/beside-drivers.c" -L"$build/.libs" -lucp -ldl
    export LD_LIBRARY_PATH=$build/.libs
    expect_output "" ./a.out load
    expect_output "" ./a.out start
    expect_output "" env UCX_ZE_COPY_DMABUF=yes UCX_ROCM_COPY_DMABUF=yes ./a.out load
}

has_real_libraries() {
    [ "$(PATH=$PATH:/sbin ldconfig -p | grep -cE '\s(libze_loader\.so\.1|libamdhip64\.so) ')" -ge 2 ]
}

check "ucx_info describes each GPU" describes_gpus
check "ucx_info says why there is no DMA-BUF" says_why_there_is_no_dmabuf
if [ -e /dev/kfd ] || [ -e /dev/dri ] || ! has_real_libraries; then
    echo "skipped: the cases that need Level Zero's loader and the HIP runtime, and no GPU"
else
    check "ucx_info says why the real libraries offer nothing" says_why_each_is_absent
    check "start-up beside the real libraries is silent" is_silent
fi
finish
