#!/bin/bash
# Usage: run.sh PREFIX [CASE...]
#        run.sh --build DIRECTORY PREFIX
# Runs the cases that need a real NVIDIA GPU, or those that are named, on the UCP library that is
# installed under PREFIX. That may be OpenUCX too. It takes about half a minute.
#
# Building needs nvcc, under CUDA_HOME or /usr/local/cuda, and no GPU. --build puts the program and
# this script in DIRECTORY, and runs nothing. That copy needs no compiler, on any machine.
#
# One case has kernels that are built with Weft's headers of the device-side API. To build another
# with OpenUCX's, set WEFT_OTHER_HEADERS to its include directory.
#
# WEFT_CASE_SECONDS changes the limit of 7 s for each case.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

# build DIRECTORY PREFIX: the program has no run path, so that LD_LIBRARY_PATH picks the library.
build() {
    local cuda=${CUDA_HOME:-/usr/local/cuda}
    if [ ! -x "$cuda/bin/nvcc" ]; then
        echo "skipped: $cuda has no nvcc; set CUDA_HOME, or use --build on another machine"
        exit 77
    fi
    mkdir -p "$1"
    local nvcc=("$cuda/bin/nvcc" -c -O2 -gencode 'arch=compute_80,code=sm_80'
        -gencode 'arch=compute_90,code=[sm_90,compute_90]')
    local objects=("$1/gpu.o" "$1/wefts.o")
    "${nvcc[@]}" "$here/gpu.cu" -o "$1/gpu.o"
    "${nvcc[@]}" -DDEVICE_API=wefts_headers -I"$here/../../src" "$here/device_api.cu" -o "$1/wefts.o"
    if [ -n "${WEFT_OTHER_HEADERS:-}" ]; then
        objects+=("$1/other.o")
        "${nvcc[@]}" -DDEVICE_API=other_headers -I"$WEFT_OTHER_HEADERS" "$here/device_api.cu" -o "$1/other.o"
    fi
    "${CC:-cc}" -O2 -Wall -Wextra -D_GNU_SOURCE -I"$2/include" -idirafter "$here/../../src" \
        -o "$1/gpu-cases" "$here"/*.c "${objects[@]}" \
        "$2/lib/libucp.so.0" "$2/lib/libucs.so.0" -Wl,-rpath-link,"$2/lib" -Wl,--allow-shlib-undefined \
        "$cuda/lib64/libcudart_static.a" -l:libstdc++.a -static-libgcc -ldl -lrt -pthread
    rm "${objects[@]}"
    install -m 755 "$here/run.sh" "$1"
}

# run PROGRAM PREFIX [CASE...]: a line for each case, and all that a failed one printed before it.
run() {
    local program=$1 names=("${@:3}") name output result status=77
    export LD_LIBRARY_PATH=$2/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} UCX_NET_DEVICES=lo
    output=$("$program" list)
    [ ${#names[@]} -gt 0 ] || mapfile -t names <<<"$output"
    for name in "${names[@]}"; do
        result=0
        output=$("$program" "$name" 2>&1) || result=$?
        printf '%-16s %s\n' "$name" "$(tail -n 1 <<<"$output")"
        case $result in
        0) [ $status -eq 1 ] || status=0 ;;
        77) ;;
        *)
            status=1
            sed '$d; s/^/    /' <<<"$output" | tail -n 60
            ;;
        esac
    done
    return $status
}

directory=
if [ "${1:-}" = --build ] && [ $# -eq 3 ]; then
    directory=$2
    shift 2
fi
if [ ! -e "${1:-}/lib/libucp.so.0" ]; then
    sed -nE '2,${/^#/!q; s/^# ?//p}' "$0" >&2
    [ $# -eq 0 ] || [[ $1 == -* ]] || echo "$1 is no such PREFIX: it has no lib/libucp.so.0" >&2
    exit 2
fi
prefix=$(realpath "$1")

if [ -n "$directory" ]; then
    build "$directory" "$prefix"
elif [ -x "$here/gpu-cases" ]; then
    run "$here/gpu-cases" "$prefix" "${@:2}"
else
    directory=$(mktemp -d)
    trap 'rm -rf "$directory"' EXIT
    build "$directory" "$prefix"
    run "$directory/gpu-cases" "$prefix" "${@:2}"
fi
