#!/bin/bash
# Counts with callgrind the instructions of a small message, and of a transfer of the agent in a
# backlog, and holds them under their ceilings.
# With WEFT_TEST_MUST_COUNT set, a build or machine on which it cannot count is a failure.
source "$(dirname "$0")/../check.sh"
: "${abs_top_srcdir:?}" "${abs_top_builddir:?}" "${staged_libdir:?}" "${staged_includedir:?}"

# One 8-byte tagged message over shm, at both ends. It is a fifth above what g++ 12 makes of it.
ceiling=640
# How much idle peers or a long queue may add.
percent=120

cannot_count() {
    [ -z "${WEFT_TEST_MUST_COUNT:-}" ] || fail "not ok - instructions cannot be counted: $1"
    skip_all "instructions are not counted: $1"
}

[ -z "${SANITIZER_FLAGS:-}" ] || skip_all "instructions are not counted under a sanitizer"
grep -qE '^CXXFLAGS = .*-O[23]' "$abs_top_builddir/Makefile" || cannot_count "the build is not optimised"
[ "$(uname -m)" = x86_64 ] || cannot_count "the ceiling is for x86-64"
command -v valgrind >/dev/null || cannot_count "valgrind is missing"

# count PROGRAM LIBRARY...: writes a file for each circumstance, with its instructions for each message.
count() {
    local name messages library dump=0
    # Older valgrinds give up on some compilers' debugging information.
    for library in "${@:2}"; do
        strip --strip-debug -o "$library.so.0" "$staged_libdir/$library.so.0"
    done
    UCX_TLS=self,sm LD_LIBRARY_PATH=$PWD valgrind --quiet --tool=callgrind --fair-sched=yes \
        --toggle-collect=measured --dump-after=measured --callgrind-out-file=profile "./$1" >names
    while read -r name messages; do
        dump=$((dump + 1))
        awk -v messages="$messages" '/^totals:/ { print int($2 / messages) }' profile.$dump >"$scratch/$name"
        [ "$(<"$scratch/$name")" -gt 0 ]
    done <names
}

count_messages() {
    compile -O2 -I"$staged_includedir" "$abs_top_srcdir/test/hot_path/messages.c" -o messages \
        -L"$staged_libdir" -lucp
    count messages libucp
}

count_backlogs() {
    CC=${CXX:-c++} compile -std=c++20 -I"$staged_includedir" "$abs_top_srcdir/test/hot_path/backlog.cc" \
        -o backlog -L"$staged_libdir" -Wl,-rpath-link,"$staged_libdir" -lweft_agent
    count backlog libucp libucs libweft_agent
}

# at_most NAME LIMIT
at_most() {
    [ "$(<"$scratch/$1")" -le "$2" ] || fail "$1 takes $(<"$scratch/$1") instructions, and may take $2"
}

# hardly_more NAME BASE
hardly_more() {
    at_most "$1" $(($(<"$scratch/$2") * percent / 100))
}

check "callgrind counts the instructions" count_messages
check "callgrind counts those of the agent" count_backlogs
(cd "$scratch" && grep -s '' message crowded ./*-100* backlog-*) | sed 's|^[./]*|[ measured ] |'
check "a message over shm takes at most $ceiling instructions" at_most message $ceiling
check "256 idle peers add little" hardly_more crowded message
for queue in {posted,unexpected}-{exact,masked}; do
    check "matching is flat from 100 to 10,000: $queue" hardly_more "$queue-10000" "$queue-100"
done
check "a backlog of notified transfers is linear from 2,000 to 20,000" hardly_more backlog-20000 backlog-2000
finish
