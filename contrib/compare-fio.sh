#!/bin/bash
# Usage: contrib/compare-fio.sh DIRECTORY [BLOCK-KIB]...
# Runs weft-bench and fio in turns on one file in DIRECTORY, and prints their median bandwidth.
# Both use io_uring and O_DIRECT, with random blocks of each size (default: 4, 64 and 1024 KiB) and
# up to 128 in flight. The file has 256 MiB, or 16,384 blocks if that is less.
#   WEFT_BENCH  the program (default: weft-bench)
#   ROUNDS      runs of each (default: 5)
#   PASSES      times that a run of weft-bench goes over the file (default: 8)
set -euo pipefail
source "$(dirname "$0")/../buildlib/common.sh"
answer_help "$@"

bench=${WEFT_BENCH:-weft-bench} rounds=${ROUNDS:-5} passes=${PASSES:-8}
[ -d "${1:-}" ] || die "name a directory on the disk to measure; see --help"
command -v "$bench" >/dev/null || die "there is no $bench; name it in WEFT_BENCH"
command -v fio >/dev/null || die "fio is missing; install it"
directory=$(mktemp -d "$1/compare-fio.XXXXXX")
trap 'rm -rf "$directory"' EXIT
shift
[ $# -gt 0 ] || set -- 4 64 1024

# These take OPERATION BLOCK-KIB BLOCKS, and print GB/s.

# One transfer is the whole file, so that one ring carries it, as fio has one.
run_weft() {
    "$bench" --backend POSIX --posix_api_type URING --storage_enable_direct --op_type "$1" \
        --filepath "$directory" --keep_files --start_block_size "$2K" --max_block_size "$2K" \
        --start_batch_size "$3" --num_iter "$passes" --warmup_iter 1 --large_blk_iter_ftr 1 \
        --output csv | awk -F , 'NR == 2 { print $4 }'
}

# It also takes the GB/s of weft-bench, and is timed for as long as that was. By default fio would
# make a system call for each block, and be timed while it first touches its buffers.
# In its terse output, fields 7 and 48 are the KiB/s of reads and of writes.
run_fio() {
    local milliseconds
    milliseconds=$(awk "BEGIN { print int($passes * $2 * $3 * 1024 / $4 / 1e6) + 1 }")
    fio --name=compare --filename="${directory//:/\\:}/weft-bench.0" --ioengine=io_uring --direct=1 \
        --rw="rand$1" --bs="$2k" --size="$(($2 * $3))k" --iodepth=128 --iodepth_batch_submit=128 \
        --iodepth_batch_complete_max=128 --invalidate=0 --scramble_buffers=0 \
        --time_based --ramp_time=500ms --runtime="${milliseconds}ms" \
        --output-format=terse --terse-version=3 | awk -F ';' '{ print ($7 + $48) * 1024 / 1e9 }'
}

median() {
    printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"
}

compare() {
    local round ours=() theirs=()
    for ((round = 0; round < rounds; round++)); do
        ours+=("$(run_weft "$@")")
        theirs+=("$(run_fio "$@" "${ours[-1]}")")
    done
    echo "$1 $2 $(median "${ours[@]}") $(median "${theirs[@]}")" |
        awk '{ printf "%-6s %10d %16.3f %9.3f %6.2f\n", $1, $2, $3, $4, $3 / $4 }'
}

echo "op      block KiB  weft-bench GB/s  fio GB/s  ratio"
for block in "$@"; do
    [[ $block =~ ^[1-9][0-9]{0,4}$ ]] || die "a block size is from 1 to 99999 KiB, not '$block'"
    blocks=$((block < 16 ? 16384 : 262144 / block))
    rm -f "$directory/weft-bench.0"
    compare write "$block" "$blocks"
    compare read "$block" "$blocks"
done
