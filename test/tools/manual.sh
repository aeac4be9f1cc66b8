#!/bin/bash
# The man pages, and docs/settings.md, say what the programs do.
source "${abs_top_srcdir:?}/test/check.sh"
pages=${staged_bindir:?}/../share/man/man1

has_every_word_of_its_help() {
    local tool=$1 missing
    sed -E 's/\\f[BR]//g; s/\\-/-/g; s/\\\(aq/'\''/g; s/\\&//' "$pages/$tool.1" >page
    expect 0 "^$tool - [a-z]" cat page
    expect 0 '^\.TP$' cat page
    missing=$("$staged_bindir/$tool" --help | grep -vE '^Examples:' | sed 's/^Usage://; s/:$//' |
        tr -s ' ' '\n' | sort -u | grep -vxFf <(sed 's/:$//' page | tr -s ' ' '\n') | grep . || :)
    [ -z "$missing" ] || fail "the page lacks: $missing"
    ! command -v groff || expect_output '' groff -man -ww -z "$pages/$tool.1"
}

settings_page_is_current() {
    local script=$abs_top_srcdir/buildlib/settings-page.sh page=$abs_top_srcdir/docs/settings.md
    bash "$script" --check "$staged_bindir/ucx_info" "$page"
    grep -v '^| .UCX_REPORT' "$page" >stale.md
    expect 1 '^> .*UCX_REPORT' bash "$script" --check "$staged_bindir/ucx_info" stale.md
}

check "docs/settings.md has the settings that the code has" settings_page_is_current
if grep -q '^S\["MAN_PAGES_TRUE"\]=""' "${abs_top_builddir:?}/config.status"; then
    for tool in "$staged_bindir"/*; do
        check "${tool##*/} has a man page" has_every_word_of_its_help "${tool##*/}"
    done
else
    echo "skipped: the man pages, which this build does not make"
fi
finish
