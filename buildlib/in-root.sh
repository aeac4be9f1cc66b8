#!/bin/bash
# Usage: in-root.sh DIRECTORY COMMAND...
# Runs COMMAND as root in /root of the system in DIRECTORY, with only this machine's settings for
# proxies and pip, JOBS and CXXFLAGS in its environment. Its mounts are private, and end with it.
set -euo pipefail
[ -x "${1:?usage: in-root.sh DIRECTORY COMMAND...}/usr/bin/env" ] || {
    echo "in-root.sh: $1 holds no system; make one with debootstrap" >&2
    exit 1
}

# After chroot the kernel would refuse user namespaces, which some tests need.
enter() {
    mount --bind "$1" "$1"
    cd "$1"
    mount -t proc proc proc
    mount --rbind /dev dev
    mount --rbind /sys sys
    pivot_root . mnt
    hash -r
    umount --lazy /mnt
    cd /root
    exec "${@:2}"
}

mapfile -t settings < <(env | grep -E '^((https?|no)_proxy|PIP_(INDEX_URL|DEFAULT_TIMEOUT)|JOBS|CXXFLAGS)=')
cp /etc/ssl/certs/ca-certificates.crt "$1/etc/host-certificates.crt"
# A shell stays as process 1, to reap orphans.
exec unshare --mount --propagation private --pid --fork --kill-child \
    env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin PIP_CERT=/etc/host-certificates.crt "${settings[@]}" \
    bash -ec "$(declare -f enter); enter \"\$@\"" bash "$1" bash -c '"$@"; exit' bash "${@:2}"
