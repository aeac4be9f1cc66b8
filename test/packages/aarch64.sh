#!/bin/bash
# Usage: test/packages/aarch64.sh
# Cross-compiles for aarch64, and runs the UCS and shared-memory tests under qemu-user.
# It needs user namespaces, and Linux 6.7 or newer.
source "$(dirname "$0")/support.sh"
install_packages "${build_packages[@]}" g++-aarch64-linux-gnu qemu-user googletest

host=aarch64-linux-gnu
googletest=/usr/src/googletest/googletest
archive=$build_root/aarch64-googletest/libgtest.a
export QEMU_LD_PREFIX=/usr/$host

# Some tests start their own program again, so the kernel has to hand it to qemu. A new user
# namespace has a table of its own for that, which leaves the machine's alone.
is_aarch64='18:\xb7\x00:' # The ELF header's e_machine
# shellcheck disable=SC2016 # for the inner shell
emulated=(unshare --user --map-root-user --mount --net bash -ec '
    ip link set lo up
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    echo "$0" >/proc/sys/fs/binfmt_misc/register
    exec "$@"' ":aarch64:M:$is_aarch64:$(command -v qemu-aarch64):")

build_googletest() {
    $host-g++ -std=c++20 -c -I$googletest{,/include} $googletest/src/{gtest-all,gtest_main}.cc
    mkdir -p "${archive%/*}"
    $host-ar cr "$archive" ./*.o
}

builds() {
    [ -e "$archive" ] || build_googletest
    build_unified aarch64 "all test/gtest/test_ucs test/gtest/test_uct" --host=$host CXXFLAGS=-O1 \
        --with-gtest GTEST_CFLAGS="-isystem $googletest/include" GTEST_LIBS="$archive"
    make_in aarch64 install DESTDIR="$scratch/stage"
    expect 0 'Machine: +AArch64' readelf --file-header "$scratch/stage$build_root/install/lib/libucp.so.0"
}

# passes PROGRAM FILTER
passes() {
    timeout 600 "${emulated[@]}" "$build_root/aarch64/test/gtest/$1" --gtest_filter="$2" 2>&1 |
        tee "$build_root/aarch64/$1.log"
    expect 0 '^\[  PASSED  \] [1-9]' cat "$build_root/aarch64/$1.log"
}

check "it cross-compiles" builds
check "the UCS tests pass" passes test_ucs '*'
check "the shared-memory tests pass" passes test_uct '*/shm*:SharedMemory.*:ShmMover.*:MoverPeerProcess.*:Domain*'
for transport in shm tcp; do
    check "ucx_perftest transfers over $transport" \
        transfers_over $transport "${emulated[@]}" "$scratch/stage$build_root/install/bin/ucx_perftest"
done
grep -HE '^\[  (PASSED|SKIPPED) +\] [0-9]+ test' "$build_root"/aarch64/test_*.log
finish
