#!/bin/bash
# tidy.sh BUILD [PATTERN]: runs clang-tidy on each source that the configured directory BUILD
# compiles, with the flags it is compiled with. PATTERN, for grep -E, picks some of them.
set -euo pipefail
cd "${1:?usage: tidy.sh BUILD [PATTERN]}"

# Every object depends on config.h, so this dry run shows every compilation.
make --dry-run --what-if=config.h programs V=1 CC=COMPILER CXX=COMPILER LTO_FLAGS= PCH_FLAGS= |
    sed -nE 's/.*\bCOMPILER (.*) -MT .* -c -o [^ ]+ ([^&]*).*/clang-tidy --quiet \2 -- \1/p' |
    grep -E "^clang-tidy .*(${2:-}).* -- " | sort -u |
    xargs --delimiter='\n' --max-args=1 --max-procs="${JOBS:-$(nproc)}" sh -c 2>&1 |
    sed '/^[0-9]* warnings\? generated\.$/d'
