#!/bin/bash
# Usage: buildlib/guest.sh SHARE $PWD/test/rdma/in-guest.sh BUILD
# The tests that need real RDMA devices, or the guest's kernel. BUILD is an absolute path.
source "$(dirname "$0")/../check.sh"
build=${1:?usage: in-guest.sh BUILD}
all=$([ ! -e all ] || echo yes)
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

# unless_all TEXT: the part of a filter that leaves out what is slow here, and runs on the stand-in.
unless_all() {
    [ -n "$all" ] || echo "$1"
}

slow_uct='*.Outlasts*:*.TakesNoOld*:*RandomMix*:*.MovesScattered*:*.MixesMany*:LinkThreads.*'

perftest() {
    expect 0 ^Final: "$build/ucx_perftest" --pair -V -n 20 -w 2 "$@"
}

# without_tcp COMMAND...: the routing rules refuse TCP, even between this machine's own addresses.
without_tcp() {
    local family
    for family in -4 -6; do
        ip $family -batch - <<<'rule add pref 1 ipproto tcp prohibit
            rule add pref 2 lookup local
            rule del pref 0'
    done
    check "TCP is forbidden" expect 1 'Permission denied' bash -c ': </dev/tcp/198.18.0.1/1'
    "$@"
    ip -4 rule del pref 1 && ip -6 rule del pref 1
}

# The copy between local processes, as on Ubuntu. The tests give up root's privileges themselves.
under_yama() {
    local scope=/proc/sys/kernel/yama/ptrace_scope before
    before=$(<$scope)
    echo 1 >$scope
    gtest 'Yama.*' "$build/test/gtest/test_faults"
    echo "$before" >$scope
}

check "rxe0 is up, with an IPv4 GID" has_rail 0
check "rxe1 is up, with an IPv4 GID" has_rail 1
[ -z "$all" ] || gtest 'Verbs.*' env LD_PRELOAD="$dmabuf" "$build/test/doubles/verbs/check_verbs"
gtest 'Rcache*' "$build/test/gtest/test_ucs"
under_yama

export WEFT_TEST_RDMA=devices UCX_RC_RX_QUEUE_LEN=160 GTEST_COLOR=no
check "ucx_info says why rc_mlx5 is absent" \
    expect 0 'Unavailable: mlx5dv does not support rxe0' "$build/ucx_info" -d
gtest 'Fabric*' "$build/test/gtest/test_rdma"
without_tcp gtest 'WithoutSockets.*' "$build/test/gtest/test_rdma"
gtest "*/rc$(unless_all "-$slow_uct")" "$build/test/gtest/test_uct"
gtest "$(unless_all 'MessageMatrix.Tag/rc*:Rma*Matrix.')*/rc*:KilledPeer.*/rc" "$build/test/gtest/test_api"
UCX_RCACHE_ENABLE=no gtest "$(unless_all 'MessageMatrix.Tag/rc*zcopy:Rma')*Matrix.*/rc*" "$build/test/gtest/test_api"
gtest "Death.*/rc:Close.*/rc:FirstSend.*/rc:BusyReceiver.*/rc:Unmap.*/rc_heap:BadKeys.*/rc:Fork.*/rc:Host.*/rc$(unless_all '-*EveryProtocol*')" \
    "$build/test/gtest/test_faults"
UCX_RCACHE_ENABLE=no gtest 'Fabric*.NewPages*' "$build/test/gtest/test_rdma"
for test in am_bw put_bw get_bw; do
    check "ucx_perftest -t $test -x rc" perftest -t $test -x rc -s 100000
done
LD_PRELOAD=$dmabuf "$(dirname "$0")/gpu.sh" "$build" ze ${all:+rocm} || failures=$((failures + 1))
if [ -x mpi.sh ]; then
    check "Open MPI runs over rc" expect 0 'all cases passed on 2 ranks' "$PWD/mpi.sh"
else
    echo "skipped: Open MPI, since micromamba is missing"
fi
finish
