#!/bin/bash
# Usage: test/fuzz/run.sh [RUNS [SEED]] [TARGET]...
# Builds the libFuzzer targets with clang in build/fuzz, under ASan and UBSan, and gives each RUNS
# inputs (10000) from SEED (1). With 0 runs it only builds. The targets are address, config, frame,
# handshake and key; config is slow, and gets a fifth as many. An input that fails is left in
# build/fuzz, and its target replays it.
set -euo pipefail
source "$(dirname "$0")/../../buildlib/common.sh"
answer_help "$@"

numbers=()
while [[ ${1:-} =~ ^[0-9]+$ && ${#numbers[@]} -lt 2 ]]; do
    numbers+=("$1")
    shift
done
[ $# -gt 0 ] || set -- address config frame handshake key
for target in "$@"; do
    [ -e "$root/test/fuzz/$target.cc" ] || die "there is no target '$target'; see --help"
done

directory=$build_root/fuzz
runs=${numbers[0]:-10000}
install_packages make clang libclang-rt-dev
mkdir -p "$directory"
quietly "$directory/make.log" make -C "$directory" -f "$root/test/fuzz/fuzz.mk" -j "$jobs" root="$root" "$@"
[ "$runs" -gt 0 ] || exit 0

status=0
for target in "$@"; do
    share=$runs
    [ "$target" != config ] || share=$((runs / 5 + 1))
    if isolated "$directory/$target" -runs="$share" -seed="${numbers[1]:-1}" -max_len=600 \
        -len_control=0 -timeout=20 -dict="$root/test/fuzz/words.dict" \
        -artifact_prefix="$directory/$target-" >"$directory/$target.log" 2>&1; then
        echo "ok - fuzz $target: $(grep -o 'DONE.*' "$directory/$target.log" | tr -s ' ')"
    else
        tail -n 60 "$directory/$target.log"
        echo "not ok - fuzz $target"
        status=1
    fi
done
exit $status
