#!/bin/bash
# Usage: test/clients/mixed-fleet.sh PREFIX
# In a rolling upgrade Weft and OpenUCX get each other's addresses. Each must answer with an error.
source "$(dirname "$0")/clients.sh"

provide_openmpi
quietly "$scratch/build.log" compile -o "$scratch/foreign_address" "$clients/foreign_address.c" \
    -I"$prefix/include" -L"$prefix/lib" -lucp -lucs

# on PREFIX ROLE
on() {
    LD_LIBRARY_PATH=$1/lib isolated "${deadline[@]}" "$scratch/foreign_address" "$2"
}

# refuses TAKER GIVER. An address has random parts, so several are tried.
refuses() {
    for _ in {1..10}; do
        on "$2" give >address
        expect 0 '^refused: ' on "$1" take <address
    done
}

check "OpenUCX refuses Weft's address" refuses "$openmpi" "$prefix"
check "Weft refuses OpenUCX's address" refuses "$prefix" "$openmpi"
finish
