#!/bin/bash
# The suites with Thread in their name, over rc on the stand-in adapters. It is for
# ThreadSanitizer's tree, which lacks most of what on-double.sh runs by itself.
status=0
for program in rdma uct api; do
    "$(dirname "$0")/on-double.sh" "${abs_top_builddir:?}/test/gtest/test_$program" \
        --gtest_filter='*Thread*.*' || status=1
done
exit $status
