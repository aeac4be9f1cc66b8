#!/bin/bash
# The installed libraries are good guests, and the checker notices each way of being a bad one.
source "${abs_top_srcdir:?}/test/check.sh"
checker=$abs_top_srcdir/buildlib/check-library.sh
[ -z "${SANITIZER_FLAGS:-}" ] || skip_all "sanitized libraries need their sanitizer's run time"

check "libucp is a good guest" "$checker" "${staged_libdir:?}/libucp.so.0" 'ucp|weft' \
    "${abs_top_builddir:?}/.libs/libweft.a"
check "libucs is a good guest" "$checker" "$staged_libdir/libucs.so.0" 'ucs|void'
check "libweft_ucs is a good guest" "$checker" "$staged_libdir/libweft_ucs.so.0" ucs
for name in uct ucm; do
    check "lib$name is a good guest" "$checker" "$staged_libdir/lib$name.so.0" $name
done
for module in "$staged_libdir"/weft/*.so; do
    [ ! -e "$module" ] || check "${module##*/} is a good guest" "$checker" "$module" weft
done

# build_library SOURCE FLAG...
build_library() {
    echo "extern \"C\" int ucp_f() { return 0; } $1" >library.cc
    compile -c -fPIC library.cc
    compile -shared -Wl,-z,nodelete -o library.so library.o "${@:2}"
}

accepts() {
    build_library ""
    "$checker" library.so ucp library.o
}

rejects() {
    build_library "${@:2}"
    expect 1 "$1" "$checker" library.so ucp library.o
}

rejects_versions() {
    echo 'V1 { global: ucp_*; };' >versions
    rejects "has symbol versions" "" -Wl,--version-script=versions
}

rejects_unloading() {
    compile -shared -o library.so -xc /dev/null
    expect 1 "can be unloaded" "$checker" library.so ucp
}

check "a plain library passes" accepts
check "a stray export fails" rejects "exports stray" 'extern "C" void stray() {}'
check "a shared C++ run time fails" rejects 'needs libstdc\+\+' "" -Wl,--no-as-needed -lstdc++
check "an absolute run path fails" rejects "fixed run path" "" -Wl,-rpath,/opt/lib
check "a global constructor fails" rejects "at load time" 'static volatile int early = ucp_f();'
check "symbol versions fail" rejects_versions
check "a library that can be unloaded fails" rejects_unloading
finish
