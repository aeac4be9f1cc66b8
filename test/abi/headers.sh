#!/bin/bash
# The installed headers serve the oldest languages that Weft promises, with no warning.
source "${abs_top_srcdir:?}/test/check.sh"

read -ra c99 <<<"${CC:-cc} -xc -std=c99"
read -ra cxx11 <<<"${CXX:-c++} -xc++ -std=c++11"
strict=(-Wall -Wextra -Wundef -pedantic -Werror -I"${staged_includedir:?}")

# each_compiles_alone COMPILER...: twice over, which tests the guard. ISO C forbids an empty file.
each_compiles_alone() {
    local headers header
    headers=$(find "$staged_includedir" -name '*.h' -printf '%P\n')
    grep -qx ucp/api/ucp.h <<<"$headers" || fail "ucp/api/ucp.h is not installed"
    for header in $headers; do
        printf '#include <%s>\n#include <%s>\nextern int not_empty;\n' "$header" "$header" |
            "$@" "${strict[@]}" -fsyntax-only -
    done
}

# macros_work COMPILER...
macros_work() {
    "$@" "${strict[@]}" -o macros "$abs_top_srcdir/test/abi/macros.c"
    ./macros
}

# A function that C++ sees outside extern "C" has a mangled name, which no library defines.
functions_have_c_linkage() {
    {
        printf '#include <ucp/api/%s.h>\n' ucp device/ucp_host
        awk '$1 == "function" { print "auto* address" NR " = &" $2 ";" }' \
            "$abs_top_srcdir/test/abi/ucp-1.22.tsv"
    } | "${cxx11[@]}" "${strict[@]}" -c -o functions.o -
    nm --undefined-only functions.o >symbols
    grep -qw ucp_init_version symbols
    expect 1 '^$' grep ' _Z' symbols
}

check "each header compiles alone as C99" each_compiles_alone "${c99[@]}"
check "each header compiles alone as C++11" each_compiles_alone "${cxx11[@]}"
check "the macros work in C99" macros_work "${c99[@]}"
check "the macros work in C++11" macros_work "${cxx11[@]}"
check "functions have C linkage" functions_have_c_linkage
finish
