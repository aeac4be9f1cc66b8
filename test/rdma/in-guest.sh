#!/bin/bash
# Usage: buildlib/guest.sh SHARE $PWD/test/rdma/in-guest.sh BUILD
# The tests that need real RDMA devices, or the guest's kernel. BUILD is an absolute path.
source "$(dirname "$0")/../check.sh"
build=${1:?usage: in-guest.sh BUILD}
dmabuf=$build/test/doubles/verbs/.libs/rxe_dmabuf.so

# gtest FILTER COMMAND...: shows the cases of a GoogleTest program. Passing none is a failure.
gtest() {
    "${@:2}" --gtest_filter="$1" 2>&1 | tee "$scratch/gtest.log" &&
        grep -q '^\[       OK \]' "$scratch/gtest.log" && return
    echo "not ok - $1"
    failures=$((failures + 1))
}

has_rail() {
    local port=/sys/class/infiniband/rxe$1/ports/1
    expect 0 ACTIVE cat "$port/state"
    expect 0 ":ffff:c612:000$(($1 + 1))$" cat "$port/gids/1"
}

check "rxe0 is up, with an IPv4 GID" has_rail 0
check "rxe1 is up, with an IPv4 GID" has_rail 1
gtest 'Verbs.*' env LD_PRELOAD="$dmabuf" "$build/test/doubles/verbs/check_verbs"
gtest 'Rcache*' "$build/test/gtest/test_ucs"
finish
