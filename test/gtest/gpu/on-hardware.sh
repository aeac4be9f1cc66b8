#!/bin/bash
# Runs test_gpu, with any arguments, on each of the machine's own drivers. It skips if there is no GPU.
build=${abs_top_builddir:-$PWD}
export UCX_MODULE_DIR=$build/weft/.libs
skipped=77
status=$skipped

for vendor in cuda rocm ze; do
    WEFT_TEST_GPU=$vendor "$build/test/gtest/test_gpu" "$@"
    case $? in
    0) [ $status -ne $skipped ] || status=0 ;;
    "$skipped") ;;
    *) status=1 ;;
    esac
done
exit $status
