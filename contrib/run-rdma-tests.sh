#!/bin/bash
# Usage: contrib/run-rdma-tests.sh [CONFIGURE-ARGUMENT]...
# Builds Weft under build/release and runs its RDMA tests on the kernel's Soft-RoCE devices, in a
# QEMU guest that has no network. It needs no adapter, only Debian on x86-64. It first installs the
# packages that are missing, and unpacks Debian's kernel under build/guest. Where there is
# micromamba, it also installs Open MPI from conda-forge, and runs that.
# WEFT_GUEST_ALL=1 adds the slow tests, which also need a GUEST_TIMEOUT of about 900 seconds.
set -euo pipefail
source "$(dirname "$0")/../buildlib/common.sh"
answer_help "$@"

install_packages "${build_packages[@]}" "${test_packages[@]}"
provide_guest
build release programs "$@"
grep -q 'define WEFT_HAVE_VERBS' "$build_root/release/config.h" ||
    die "$build_root/release was configured without verbs; run this again with --with-verbs"

say "Running the tests in a guest"
share=$build_root/guest/share status=0
rm -rf "$share" && mkdir -p "$share"
[ -z "${WEFT_GUEST_ALL:-}" ] || touch "$share/all"
if command -v micromamba >/dev/null || [ -n "${WEFT_OPENMPI:-}" ]; then
    build release install "$@"
    "$root/test/rdma/prepare-mpi.sh" "$build_root/install" "$share"
fi
"$root/buildlib/guest.sh" "$share" "$root/test/rdma/in-guest.sh" "$build_root/release" 2>&1 |
    tee "$share.log" || status=$?
summarise $status <"$share.log"
exit $status
