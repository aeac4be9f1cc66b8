#!/bin/bash
# An installed Weft finds its GPU modules, whatever a site has set UCX_MODULE_DIR to for OpenUCX.
source "${abs_top_srcdir:?}/test/check.sh"
source "$abs_top_srcdir/test/doubles/gpu/env.sh"
use_gpu_doubles "${abs_top_builddir:?}"
has_gpu_module cuda || skip_all "this build lacks the CUDA module"

moves_gpu_memory() {
    UCX_MODULE_DIR=$PWD UCX_TLS=self,cuda "${staged_bindir:?}/ucx_perftest" -l -t tag_bw -m cuda -n 10 -w 1 -V
}

passes_over_a_damaged_module() {
    echo 'not a library' >libweft_cuda.so
    moves_gpu_memory
    UCX_LOG_LEVEL=diag expect 0 "$PWD/libweft_cuda.so: .*; trying " moves_gpu_memory
}

check "a folder without Weft's modules does no harm" moves_gpu_memory
check "nor does a damaged module in it" passes_over_a_damaged_module
finish
