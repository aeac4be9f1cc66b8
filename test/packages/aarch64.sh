#!/bin/bash
# Usage: test/packages/aarch64.sh
# Cross-compiles for aarch64, and runs the UCS and shared-memory tests under qemu-user.
source "$(dirname "$0")/support.sh"
install_packages "${build_packages[@]}" g++-aarch64-linux-gnu qemu-user googletest

host=aarch64-linux-gnu
googletest=/usr/src/googletest/googletest
archive=$build_root/aarch64-googletest/libgtest.a
emulated=(qemu-aarch64 -L "/usr/$host")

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
    isolated timeout 600 "${emulated[@]}" "$build_root/aarch64/test/gtest/$1" --gtest_filter="$2" 2>&1 |
        tee "$build_root/aarch64/$1.log"
    expect 0 '^\[  PASSED  \] [1-9]' cat "$build_root/aarch64/$1.log"
}

check "it cross-compiles" builds
check "the UCS tests pass" passes test_ucs '*'
check "the shared-memory tests pass" passes test_uct '*/shm*:SharedMemory.*:ShmMover.*:Domain*'
for transport in shm tcp; do
    check "ucx_perftest transfers over $transport" \
        transfers_over $transport "${emulated[@]}" "$scratch/stage$build_root/install/bin/ucx_perftest"
done
grep -HE '^\[  (PASSED|SKIPPED) +\] [0-9]+ test' "$build_root"/aarch64/test_*.log
finish
