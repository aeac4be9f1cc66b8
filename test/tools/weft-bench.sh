#!/bin/bash
# Runs the real weft-bench, and a copy with faults injected, as a user would.
source "$(dirname "$0")/../check.sh"
export UCX_NET_DEVICES=lo

program=${abs_top_builddir:?}/weft-bench
passed="consistency check passed"
# Blocks that are no multiple of a word, in batches of one to four.
sweep=(--start_block_size 1001 --max_block_size 2002 --max_batch_size 4 --num_iter 6 --warmup_iter 1)
one_row=(--start_block_size 1001 --max_block_size 1001 --start_batch_size 3 --warmup_iter 0)

bench() {
    timeout -s KILL 60 "$program" "$@"
}

# faulty FAULT ARGUMENT...
faulty() {
    BENCH_FAULT=$1 timeout --foreground -s KILL 60 "$abs_top_builddir/test/tools/bench_with_faults" \
        "${one_row[@]}" "${@:2}"
}

both_ways() {
    local op
    for op in READ WRITE; do
        expect 0 "$passed" bench --op_type $op --check_consistency "${sweep[@]}" "$@"
    done
}

over() {
    UCX_TLS=$1,self UCX_REPORT=y expect 0 "$1" bench "${one_row[@]}" --num_iter 1
    UCX_TLS=$1,self both_ways "${@:2}"
}

files() {
    both_ways --backend POSIX --filepath . "$@"
    [ -z "$(ls)" ] || fail "it left files behind: $(ls)"
}

kept_files_hold_the_blocks() {
    bench --backend=posix --keep_files --num_files=2 --num_threads=2 "${one_row[@]}" --num_iter=2
    expect_output "3003 3003" bash -c 'stat -c %s weft-bench.0 weft-bench.1 | xargs'
}

direct() {
    files --storage_enable_direct --start_block_size 4K --max_block_size 8K
    expect 1 "O_DIRECT needs" bench --backend POSIX --storage_enable_direct "${one_row[@]}"
}

block_device() {
    local blk=(--backend POSIX --target_seg_type BLK --filepath "$1")
    local small=(--storage_enable_direct --start_block_size 4K --max_block_size 8K --num_iter 4)
    expect 0 "$passed" bench "${blk[@]}" "${small[@]}" --check_consistency
    cksum "$1" >before
    expect 0 '^ +8192 +1 +4 ' bench "${blk[@]}" "${small[@]}" --op_type READ
    expect_output "$(cat before)" cksum "$1"
    expect 2 "cannot be checked" bench "${blk[@]}" --op_type READ --check_consistency
    expect 1 "not a block device of 2097152 bytes" bench "${blk[@]}" --max_block_size 2M
    expect 1 "not a block device" bench "${blk[@]}" --filepath "$scratch/disk" --max_block_size 4K
}

named_peer() {
    local line
    exec {target}< <(bench --listen 127.0.0.1:0 "$@")
    read -r -t 30 -u "$target" line
    UCX_LISTENER_SECRET=guessed expect 1 "secret" bench --peer "127.0.0.1:${line##* }"
    expect 0 "$passed" bench --peer "127.0.0.1:${line##* }" --check_consistency "${sweep[@]}" "$@"
    wait $!
}

# A read's first post is the write of its data, and each write is followed by a read.
finds_corruption() {
    local wrong="byte 1000 of block 2 is wrong"
    expect 0 "$passed" faulty none:0 --check_consistency --num_iter 5 "$@"
    expect 1 "$wrong after a write" faulty before:3 --check_consistency --num_iter 5 "$@"
    expect 1 "$wrong after a read" faulty after:3 --check_consistency --op_type READ "$@"
    expect 1 "is wrong after a write" faulty drop:3 --check_consistency "$@"
    expect 1 "is wrong after a write" faulty drop:4 --check_consistency "$@"
    expect 1 "is wrong after a read" faulty drop:3 --check_consistency --op_type READ "$@"
}

# The pipe stays open for as long as the peer, which inherits it, lives.
peer_dies_with_the_initiator() {
    { faulty kill:2 || true; } | timeout 30 cat
}

sweeps() {
    bench --backend POSIX --output csv --start_block_size 1M --max_block_size 3M --max_batch_size 2 \
        --num_iter 5 --warmup_iter 0 --num_threads 2 >report
    expect_output "1048576,1,6 1048576,2,6 2097152,1,2 2097152,2,2" \
        bash -c 'tail -n +2 report | cut -d , -f 1-3 | xargs'
}

# One of ten transfers is held for 200 ms. It alone is above the 90th percentile, and the time that
# the bandwidth implies is no less than all the latencies together.
reports_consistent_figures() {
    faulty slow:4 --backend POSIX --output csv --num_iter 10 --start_block_size 1M \
        --max_block_size 1M >report
    cat report
    awk -F , 'NR == 2 { ok = $10 >= 200000 && $10 == $11 && $8 <= $9 && $9 < $10 && $7 >= 20000 &&
                             $4 > 0 && $1 * $2 / ($4 * 1000) >= 0.9 * $7 }
              END { exit !ok }' report
}

refuses() {
    expect 2 "$1" bench "${@:2}"
}

refuses_bad_command_lines() {
    refuses "no option --num_iters" --num_iters 5
    refuses "num_iter needs a value" --num_iter --check_consistency
    refuses "a flag takes no value" --check_consistency true
    refuses "whole number from 1 " --num_threads 0
    refuses "whole number" --max_block_size 4KB
    refuses "one of UCX, POSIX, OBJ" --backend GDS
    refuses "one of DRAM, VRAM" --target_seg_type FILE
    refuses "is above --max_batch_size" --start_batch_size 4 --max_batch_size 2
    refuses "over 16 TiB" --max_block_size 256G --max_batch_size 16M
    refuses "filepath needs --backend POSIX" --filepath .
    refuses "name it with --filepath" --backend POSIX --target_seg_type BLK
    refuses "HOST:PORT" --peer 127.0.0.1
    expect 1 "cannot make a file in missing" bench --backend POSIX --filepath missing
    expect 0 "obj_bucket_name" bench --help
}

on_gpu() {
    export LD_LIBRARY_PATH=$abs_top_builddir/test/doubles/cuda/.libs
    export UCX_MODULE_DIR=$abs_top_builddir/weft/.libs BENCH_DRIVER=libcuda.so.1
    program=$abs_top_builddir/test/tools/bench_with_faults
    both_ways --initiator_seg_type VRAM --target_seg_type VRAM
    files --initiator_seg_type VRAM --num_threads 2
}

check "bad command lines are refused" refuses_bad_command_lines
check "its own peer, over shm" over shm --allocator agent --num_threads 2
check "its own peer, over tcp" over tcp --pipeline_depth 2 --enable_pt
check "a named peer" named_peer
check "a named peer that is open to all" named_peer --open_to_all
check "its own peer dies with it" peer_dies_with_the_initiator
check "fewer files than buffers" files --num_files 3 --num_threads 2 --pipeline_depth 2
check "more files than blocks" files --num_files 7 --posix_api_type THREADS --block_order sequential
check "kept files hold the blocks" kept_files_hold_the_blocks
check "corruption to a peer is found" finds_corruption
check "corruption to a file is found" finds_corruption --backend POSIX
check "the sweep doubles" sweeps
check "the figures agree" reports_consistent_figures

if dd if=/dev/zero of="$scratch/disk" bs=1M count=1 oflag=direct status=none; then
    check "O_DIRECT" direct
else
    echo "skipped: $scratch has no O_DIRECT"
fi
truncate --size 1M "$scratch/disk"
if device=$(losetup --find --show "$scratch/disk"); then
    # The kernel puts off the detachment until this script has closed the device, however it ends.
    exec 9<"$device"
    losetup --detach "$device"
    check "a block device" block_device "$device"
else
    echo "skipped: no loop device can be set up"
fi
if [ -e "$abs_top_builddir/test/doubles/cuda/.libs/libcuda.so.1" ]; then
    check "GPU memory, on the stand-in driver" on_gpu
else
    echo "skipped: the stand-in CUDA driver is not built"
fi
finish
