#!/bin/bash
# Usage: test/storage/with-s3.sh test/storage/s3.sh BUILD
# The tests that need a real S3 server, with the programs of the build directory BUILD.
source "$(dirname "$0")/../check.sh"
[ -n "${WEFT_TEST_S3:-}" ] || fail "there is no S3 server; run this under test/storage/with-s3.sh"
build=$(realpath "${1:?name a build directory}")

timeout -s KILL 120 "$build/test/gtest/test_storage" --gtest_filter='S3Server.*' || failures=1
finish
