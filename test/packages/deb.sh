#!/bin/bash
# Usage: test/packages/deb.sh [CONFIGURE-ARGUMENT]...
# The Debian package keeps to its own names, and what it holds works. debootstrap.sh installs it.
source "$(dirname "$0")/support.sh"

keeps_to_itself() {
    local own='^[.]/(opt/weft/|usr/(bin|share/man/man1)/weft-|usr/share/doc/weft/)'
    dpkg-deb --extract "$build_root"/weft_*.deb "$scratch/unpacked"
    cd "$scratch/unpacked" || return
    expect 1 '^$' bash -c "find . ! -type d | grep -vE '$own'"
    expect_output /opt/weft/bin/weft-run readlink usr/bin/weft-run
}

stands_beside_openucx() {
    dpkg-deb --control "$build_root"/weft_*.deb .
    expect_output $'control\nmd5sums' ls
    expect 0 '^Depends: .*libc6' cat control
    expect 1 '^$' grep -E '^(Conflicts|Breaks|Replaces|Provides):|^Depends:.*(ucx|weft)' control
}

check "contrib/build-deb.sh" "$root/contrib/build-deb.sh" "$@"
check "its files have names of their own" keeps_to_itself
check "it neither needs nor displaces OpenUCX" stands_beside_openucx
check_job "the unpacked package" "$scratch/unpacked/opt/weft"
finish
