#!/bin/bash
# The thin libucs, libuct and libucm, as a client sees them.
source "${abs_top_srcdir:?}/test/check.sh"
client=$scratch/client
aborted=134
ulimit -c 0

logs_one_line() {
    "$client" warn 2>log
    expect_output "shown.c:12 CLIENT WARN 3 apples" cut -d ' ' -f 2- log
}

fails_and_explains_once() {
    "$client" fails >statuses 2>log
    expect_output $'Unsupported operation\nUnsupported operation' cat statuses
    expect_output 1 grep -c "uct_md_query.*--keep-ucs" log
}

check "a client links" compile -o "$client" "$abs_top_srcdir/test/install/compat.c" \
    -I"${staged_includedir:?}" -L"${staged_libdir:?}" -Wl,-rpath,"$staged_libdir" -lucs -luct -lucm
check "there are no UCT components" expect_output $'Success\n0 components' "$client" components
check "memory hooks are accepted" expect_output $'Success\nSuccess' "$client" hooks
check "a client's log is filtered and written" logs_one_line
check "a fatal message stops the process" expect $aborted "FATAL 3 apples" "$client" fatal
check "a link-only call fails, and says why once" fails_and_explains_once
check "one that cannot fail names itself and stops" expect $aborted ucs_mpool_get "$client" stops
finish
