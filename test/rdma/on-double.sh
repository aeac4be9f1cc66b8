#!/bin/bash
# The verbs transport on the stand-in adapters: its own tests, and those that all transports share.
# With arguments, it runs that command on them instead.
set -u
build=${abs_top_builddir:-$PWD}
doubles=$build/test/doubles/verbs/.libs
export WEFT_TEST_RDMA=double LD_LIBRARY_PATH=$doubles${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_PRELOAD=$doubles/libibverbs.so.1 ASAN_OPTIONS=verify_asan_link_order=0
export UCX_RC_RX_QUEUE_LEN=160
unset UCX_NET_DEVICES # "lo" would leave the stand-ins out.
[ $# -eq 0 ] || exec "$@"

status=0
"$build/test/gtest/test_rdma" || status=1
"$build/test/gtest/test_uct" --gtest_filter='*/rc' || status=1
if [ -n "${WEFT_TEST_BRIEF:-}" ]; then
    "$build/test/gtest/test_api" --gtest_filter='*Matrix*/rc*zcopy:Rma*/rc_heap:Endpoints*/rc' || status=1
    exit $status
fi
"$build/test/gtest/test_api" --gtest_filter='*/rc*' || status=1
UCX_RCACHE_ENABLE=no "$build/test/gtest/test_api" --gtest_filter='*Matrix*/rc*' || status=1
"$(dirname "$0")/gpu.sh" "$build" cuda rocm ze || status=1
"$build/test/gtest/test_faults" --gtest_filter='Budget.*/rc:Cancel.*/rc:NamedDevices.*Rdma*' || status=1
exit $status
