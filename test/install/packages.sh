#!/bin/bash
# A moved installation serves the compiler, pkg-config and CMake, and its programs still run.
source "${abs_top_srcdir:?}/test/check.sh"
source "$abs_top_srcdir/test/packages/job.sh"
sources=$abs_top_srcdir/test/install
greeting='^Weft [0-9.]+: Success$'
export PKG_CONFIG_LIBDIR=${staged_libdir:?}/pkgconfig
unset PKG_CONFIG_PATH LD_LIBRARY_PATH

builds_with_flags() {
    compile -o hello "$sources/hello.c" "$@"
    LD_LIBRARY_PATH=$staged_libdir expect 0 "$greeting" ./hello
}

builds_with_pkg_config() {
    read -ra flags <<<"$(pkg-config --cflags --libs "$1")"
    builds_with_flags "${flags[@]}"
}

agent_builds_with_pkg_config() {
    read -ra flags <<<"$(pkg-config --cflags --libs weft-agent)"
    CC=${CXX:-c++} compile -std=c++20 -o named -xc++ - -xnone "${flags[@]}" <<<'
        #include <weft/agent.hpp>
        #include <cstdio>
        int main() { return std::puts(weft::agent::Agent("hello").name().c_str()) < 0; }'
    LD_LIBRARY_PATH=$staged_libdir expect_output hello ./named
}

# configure_cmake PACKAGE VERSION TARGETS
configure_cmake() {
    cmake -S "$sources" -B . -DLIBDIR="$staged_libdir" -DCMAKE_C_FLAGS="${SANITIZER_FLAGS:-}" \
        -DPACKAGE="$1" -DVERSION="$2" -DTARGETS="$3"
}

builds_with_cmake() {
    configure_cmake "$@"
    MAKEFLAGS='' cmake --build .
    expect 0 "$greeting" ./hello
}

programs_find_their_libraries() {
    local program library
    for program in "${staged_bindir:?}"/*; do
        ! readelf --dynamic "$program" | grep -E 'PATH.*[[:]/' || fail "$program: fixed run path"
        for library in $(ldd "$program" | awk '/libuc[pstm]\./ { print $3 }'); do
            [ "$(dirname "$library")" -ef "$staged_libdir" ] || fail "$program loads $library"
        done
    done
}

nothing_names_the_prefix() {
    expect_output "" find "$staged_libdir" -name '*.la'
    expect 1 '^$' grep -rF "${configured_prefix:?}/" "$staged_libdir"/{pkgconfig,cmake}
}

check "-lucp -lucs is enough" builds_with_flags -I"${staged_includedir:?}" -L"$staged_libdir" -lucp -lucs
check "pkg-config ucx" builds_with_pkg_config ucx
check "pkg-config weft" builds_with_pkg_config weft
check "pkg-config weft-agent" agent_builds_with_pkg_config
check "pkg-config ucx has UCP's version" expect_output 1.22.0 pkg-config --modversion ucx
check "installed programs find their libraries" programs_find_their_libraries
check "no installed file names the prefix" nothing_names_the_prefix
if [ -z "${SANITIZER_FLAGS:-}" ]; then
    cp -a "${abs_top_builddir:?}/test/stage$configured_prefix" "$scratch/moved"
    check_job "a tree that has moved again" "$scratch/moved"
fi

if command -v cmake >/dev/null; then
    check "find_package(ucx)" builds_with_cmake ucx 1.18 'ucx::ucp;ucx::ucs;ucx::uct'
    check "find_package(weft)" builds_with_cmake weft "$(pkg-config --modversion weft)" weft::weft
    check "find_package(ucx) knows its version" \
        expect 1 'version: 1\.22\.0' configure_cmake ucx 1.23 ucx::ucp
else
    echo "skipped: the CMake package, since cmake is not installed"
fi
finish
