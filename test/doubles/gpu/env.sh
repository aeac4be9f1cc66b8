# shellcheck shell=bash
# use_gpu_doubles BUILD [ROCM_RELEASE]: has programs find that build's modules and stand-in drivers.
use_gpu_doubles() {
    local doubles=$1/test/doubles
    export UCX_MODULE_DIR=$1/weft/.libs
    export LD_LIBRARY_PATH=$doubles/cuda/.libs:$doubles/rocm/${2:-6}/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export ZE_ENABLE_ALT_DRIVERS=$doubles/ze/.libs/libze_double.so
    export ZE_ENABLE_VALIDATION_LAYER=1 ZE_ENABLE_PARAMETER_VALIDATION=1
    unset CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ZE_AFFINITY_MASK
}

# has_gpu_module VENDOR...: whether UCX_MODULE_DIR has them all.
has_gpu_module() {
    local vendor
    for vendor in "$@"; do
        [ -e "$UCX_MODULE_DIR/libweft_$vendor.so" ] || return
    done
}
