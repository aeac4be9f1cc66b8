#!/bin/bash
# Usage: test/packages/bare.sh
# With every optional dependency absent, GCC and Clang build a Weft that works after it is moved.
source "$(dirname "$0")/support.sh"
install_packages "${build_packages[@]}" clang
hide_dependencies "$build_root/hidden"

builds() {
    build_unified "bare-$1" all CC="$1" CXX="$2" CPPFLAGS="-I$build_root/hidden" CXXFLAGS=-O0
    expect 1 '^$' grep 'define WEFT_HAVE_' "$build_root/bare-$1/config.h"
    make_in "bare-$1" install DESTDIR="$PWD"
    mv "$PWD$build_root/install" "$scratch/$1"
}

check "GCC builds it" builds gcc g++
check_job "GCC's build" "$scratch/gcc"
check "Clang builds it" builds clang clang++
check_job "Clang's build" "$scratch/clang"
finish
