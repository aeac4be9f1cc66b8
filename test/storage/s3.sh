#!/bin/bash
# Usage: test/storage/with-s3.sh test/storage/s3.sh BUILD
# The tests that need a real S3 server, with the programs of the build directory BUILD.
source "$(dirname "$0")/../check.sh"
[ -n "${WEFT_TEST_S3:-}" ] || fail "there is no S3 server; run this under test/storage/with-s3.sh"
build=$(realpath "${1:?name a build directory}")
program=$build/weft-bench
passed="consistency check passed"

bench() {
    timeout -s KILL 60 "$program" --backend OBJ --check_consistency --num_iter 2 \
        --warmup_iter 0 --start_block_size 1001 --max_block_size 2002 --max_batch_size 2 "$@"
}

both_ways() {
    expect 0 "$passed" bench --op_type READ "$@"
    expect 0 "$passed" bench --op_type WRITE "$@"
}

options_stand_for_variables() {
    local options=(--obj_endpoint_override "${AWS_ENDPOINT_URL#http://}" --obj_scheme http
        --obj_bucket_name "$AWS_DEFAULT_BUCKET" --obj_region "$AWS_REGION"
        --obj_access_key "$AWS_ACCESS_KEY_ID" --obj_secret_key "$AWS_SECRET_ACCESS_KEY")
    # The endpoint stays set, to a path that fails, so that no mistake can lead off this machine.
    unset AWS_DEFAULT_BUCKET AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY
    AWS_ENDPOINT_URL+=/_ both_ways "${options[@]}"
}

logs_no_secret() {
    export UCX_LOG_LEVEL=trace
    bench >log 2>&1
    ! bench --obj_access_key "$AWS_ACCESS_KEY_ID" --obj_secret_key hush1 --obj_session_token hush2 \
        >>log 2>&1 || fail "a wrong secret was accepted"
    grep "the server answers 40" log
    ! grep -F -e hush -e "$AWS_SECRET_ACCESS_KEY" log
}

# The agent stages it in host memory, and must still write the object whole.
from_a_gpu() {
    export LD_LIBRARY_PATH=$build/test/doubles/cuda/.libs UCX_MODULE_DIR=$build/weft/.libs
    export BENCH_DRIVER=libcuda.so.1
    program=$build/test/tools/bench_with_faults
    both_ways --initiator_seg_type VRAM --start_block_size 17M --max_block_size 17M --max_batch_size 1
}

check "weft-bench, with threads" both_ways --num_threads 2 --obj_prefix 'a b+%é/'
check "weft-bench takes the server from its options" options_stand_for_variables
check "weft-bench logs no secret" logs_no_secret
if [ -e "$build/test/doubles/cuda/.libs/libcuda.so.1" ]; then
    check "weft-bench, from the stand-in GPU" from_a_gpu
else
    echo "skipped: the stand-in CUDA driver is not built"
fi
timeout -s KILL 120 "$build/test/gtest/test_storage" --gtest_filter='S3Server.*' || failures=$((failures + 1))
abs_top_builddir=$build timeout -s KILL 120 "$build/test/gtest/test_agent" --gtest_filter='*Objects*' ||
    failures=$((failures + 1))
finish
