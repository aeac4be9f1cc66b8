#!/bin/bash
# Usage: test/packages/run.sh
# Runs every script here that builds or packages Weft. Each can be run alone, and has --help.
set -uo pipefail
source "$(dirname "$0")/../../buildlib/common.sh"
answer_help "$@"

status=0
mkdir -p "$build_root"
for script in options bare aarch64 deb tarball debootstrap; do
    say "test/packages/$script.sh"
    "$root/test/packages/$script.sh" || [ $? -eq 77 ] || status=1
done > >(tee "$build_root/packages.log") 2>&1
wait $!
summarise $status <"$build_root/packages.log"
exit $status
