#!/bin/bash
# Usage: installed.sh deb FILE | pip REQUIREMENT
# Installs a package, and gives it the main job. It changes the system, so it is for the roots that
# debootstrap.sh makes.
source "$(dirname "$0")/support.sh"
[ -e /etc/weft-test-root ] || die "this is not a root that debootstrap.sh made"

openucx_is_intact() {
    expect_output "" dpkg --verify libucx0
    expect 1 '^$' bash -c 'ldconfig && ldconfig -p | grep weft'
    expect 0 'libucp.so.0 => (/usr)?/lib/' ldd /usr/bin/ucx_perftest
    expect_output /usr/bin/ucx_perftest command -v ucx_perftest
}

weft_run_takes_its_place() {
    expect 0 '^\s*/opt/weft/lib/libucp.so.0 ' weft-run ldd /usr/bin/ucx_perftest
    expect 1 '^$' bash -c 'weft-run --quiet ldd /usr/bin/ucx_perftest | grep "libucp.so.0 =>"'
}

goes_away() {
    apt_get purge weft
    [ ! -e /opt/weft ] && [ ! -L /usr/bin/weft-run ]
}

case ${1:-} in
deb)
    apt_get update
    check "apt installs the Debian package" apt_get install --no-install-recommends "$2"
    check "its files match their sums" expect_output "" dpkg --verify weft
    check_job "the Debian package" /opt/weft
    check "apt installs OpenUCX beside it" install_packages libucx0 ucx-utils
    check "OpenUCX is intact" openucx_is_intact
    check "weft-run puts a program of OpenUCX's on Weft" weft_run_takes_its_place
    check_job "the Debian package beside OpenUCX" /opt/weft
    check "apt removes it" goes_away
    check "OpenUCX is still intact" openucx_is_intact
    ;;
pip)
    install_packages python3-venv
    python3 -m venv "$scratch/venv"
    check "pip installs $2" "$scratch/venv/bin/pip" install "$2"
    check_pip_job "pip's package" "$scratch/venv/bin/python" "$scratch/venv/bin"
    ;;
*) die "$(usage)" ;;
esac
finish
