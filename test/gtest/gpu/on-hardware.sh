#!/bin/bash
# Runs test_gpu, with any arguments, on the machine's own driver. It skips if there is no GPU.
build=${abs_top_builddir:-$PWD}
UCX_MODULE_DIR=$build/weft/.libs exec "$build/test/gtest/test_gpu" "$@"
