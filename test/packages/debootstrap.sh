#!/bin/bash
# Usage: test/packages/debootstrap.sh [STAGE]...
# Tries the last commit as a new user would, in minimal Debian roots under build/roots. Needs root.
#   quickstart  the README's first command, in a fresh root
#   tests       its second command, in the same root
#   deb         the Debian package from there, installed in a fresh root and then beside OpenUCX
#   git         pip install from a git+file:// URL, in a fresh root with no optional dependency
#   wheel       a wheel from there, installed in a fresh root that has no compiler
source "$(dirname "$0")/support.sh"
[ "$(id -u)" -eq 0 ] || skip_all "debootstrap needs root"
roots=$build_root/roots

# fresh_root NAME: the minimal system, with a clone in /root/weft.
fresh_root() {
    if [ ! -e "$roots/minimal/etc/weft-test-root" ]; then
        install_packages debootstrap git
        rm -rf --one-file-system "$roots/minimal"
        mkdir -p "$roots"
        quietly "$roots/debootstrap.log" unshare --mount debootstrap --variant=minbase bookworm "$roots/minimal"
        cp /etc/hosts "$roots/minimal/etc"
        touch "$roots/minimal/etc/weft-test-root"
    fi
    rm -rf --one-file-system "${roots:?}/$1"
    cp -a "$roots/minimal" "$roots/$1"
    git clone --quiet --no-hardlinks "$root" "$roots/$1/root/weft"
}

inside() {
    "$root/buildlib/in-root.sh" "$roots/$1" "${@:2}"
}

# prints PATTERN ROOT SCRIPT: a script of the clone succeeds, and keeps its output beside the root.
prints() {
    inside "$2" env -C weft "$3" 2>&1 | tee "$roots/${3##*/}.log"
    grep -qE "$1" "$roots/${3##*/}.log"
}

# installs ROOT FORMAT PACKAGE: it prints cases of its own.
installs() {
    inside "$1" weft/test/packages/installed.sh "${@:2}" || failures=$((failures + 1))
}

# installs_afresh FORMAT FILE
installs_afresh() {
    fresh_root target
    cp "$2" "$roots/target/tmp"
    installs target "$1" "/tmp/${2##*/}"
}

stage_quickstart() {
    fresh_root readme
    check contrib/quickstart.sh prints '^== Weft is in' readme contrib/quickstart.sh
}

stage_tests() {
    check contrib/run-tests.sh prints '^[1-9][0-9]* passed, 0 failed$' readme contrib/run-tests.sh
}

stage_deb() {
    check contrib/build-deb.sh prints '[.]deb$' readme contrib/build-deb.sh
    installs_afresh deb "$roots"/readme/root/weft/build/weft_*.deb
}

stage_git() {
    fresh_root pip
    check "apt installs what docs/install.md names" inside pip sh -c "apt-get update &&
        apt-get install -y --no-install-recommends $(sed -n 's/^ *sudo apt-get install \(.*python3-dev.*\)/\1/p' "$root/docs/install.md")"
    installs pip pip git+file:///root/weft
}

stage_wheel() {
    check "pip builds a wheel" inside pip sh -c 'python3 -m venv venv && venv/bin/pip wheel ./weft'
    installs_afresh pip "$roots"/pip/root/weft-*.whl
}

[ $# -gt 0 ] || set -- quickstart tests deb git wheel
for stage in "$@"; do
    declare -F "stage_$stage" >/dev/null || die "no stage '$stage'; see --help"
    "stage_$stage"
done
finish
