#!/bin/bash
# Usage: buildlib/guest.sh SHARE COMMAND [ARGUMENT]...
# Runs a command of this machine in a throw-away guest with Soft-RoCE devices, and exits with its
# status: 124 if it timed out, and 125 if the guest failed. It needs neither root nor KVM.
#
# The guest has no network card, and sees this machine's files read-only. What it writes to /tmp
# is lost. The folder SHARE is writable, is its working directory, and gets the kernel's log.
# Rail N is the device rxeN on the link railN, at 198.18.0.(N+1), which is GID 1. Its cable ends
# at portN of one bridge, so 'ip link set portN nomaster' cuts it silently.
#
#   GUEST_RAILS    how many rails there are (2)
#   GUEST_CPUS     processors (2)
#   GUEST_MEM      memory (2G)
#   GUEST_TIMEOUT  seconds (300)
#   GUEST_KERNEL   a folder with an unpacked Debian kernel, which is fetched if it is not there
set -euo pipefail
source "$(dirname "$0")/common.sh"
answer_help "$@"
[ $# -ge 2 ] || die "name a folder and a command; see 'guest.sh --help'"
PATH=$PATH:/usr/sbin:/sbin

modules=(virtio_pci 9pnet_virtio 9p overlay crc32_generic rdma_rxe rdma_ucm veth bridge sch_netem)

# add_module NAME: copies it after those that it needs. An unpacked package has no modules.dep.
add_module() {
    local pattern="/${1//[-_]/[-_]}[.]ko" file needed
    [ ! -e "$image/modules/${1//-/_}.ko" ] || return 0
    if ! file=$(grep -Em1 "$pattern([.]xz)?$" "$scratch/modules"); then
        grep -Eqr --include=modules.builtin "$pattern$" "$guest_kernel" ||
            die "the kernel in $guest_kernel has no module $1"
        return
    fi
    for needed in $(modinfo -F depends "$file" | tr , ' '); do
        add_module "$needed"
    done
    xz --decompress --stdout --force "$file" >"$image/modules/${1//-/_}.ko"
    echo "${1//-/_}" >>"$image/modules/order"
}

make_image() {
    local module
    mkdir -p "$image"/{bin,modules,host,scratch}
    cp "$(command -v busybox)" "$image/bin"
    install "$root/buildlib/guest/init.sh" "$image/init"
    cp "$root/buildlib/guest/job.sh" "$image"
    declare -p share rails command >"$image/settings"
    find "$guest_kernel" -name '*.ko*' >"$scratch/modules"
    for module in "${modules[@]}"; do
        add_module "$module"
    done
    (cd "$image" && find . | busybox cpio -o -H newc 2>/dev/null) >"$scratch/initrd"
}

# The three serial lines carry the kernel's log, the command's output and its status.
boot() {
    timeout --foreground --kill-after=5 "$limit" qemu-system-x86_64 \
        -accel tcg,thread=multi -cpu max -smp "${GUEST_CPUS:-2}" -m "${GUEST_MEM:-2G}" \
        -nodefaults -nic none -display none -no-reboot \
        -kernel "$(echo "$guest_kernel"/boot/vmlinuz-*)" -initrd "$scratch/initrd" \
        -append 'console=ttyS0 loglevel=5 panic=-1 oops=panic mitigations=off cryptomgr.notests no_timer_check' \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        -virtfs "local,path=${share//,/,,},mount_tag=share,security_model=none" \
        -serial "file:$share/guest-console.log" -serial stdio -serial "file:$scratch/status" </dev/null
}

provide_guest >&2
mkdir -p "$1"
# shellcheck disable=SC2034 # for the job
share=$(realpath "$1") rails=${GUEST_RAILS:-2} command=("${@:2}") limit=${GUEST_TIMEOUT:-300}
scratch=$(mktemp -d)
image=$scratch/image
trap 'rm -rf "$scratch"' EXIT
touch "$scratch/status"

make_image
boot || if [ $? -eq 124 ]; then
    echo "guest.sh: stopped the guest after $limit s; GUEST_TIMEOUT allows more" >&2
    exit 124
fi
status=$(tr -dc 0-9 <"$scratch/status")
if [ -z "$status" ]; then
    echo "guest.sh: the guest failed; this ends its log, $share/guest-console.log:" >&2
    tail -n 30 "$share/guest-console.log" >&2 || true
fi
exit "${status:-125}"
