#!/bin/bash
# Runs test_gpu, with any arguments, on the stand-in driver. Finding no GPU there is a failure.
build=${abs_top_builddir:-$PWD}
export LD_LIBRARY_PATH=$build/test/doubles/cuda/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export UCX_MODULE_DIR=$build/weft/.libs
"$build/test/gtest/test_gpu" "$@" || exit 1
