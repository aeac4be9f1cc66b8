#!/bin/bash
# tidy.sh BUILD [PATTERN]: runs clang-tidy on each source that the configured directory BUILD
# compiles, with the flags it is compiled with. PATTERN, for grep -E, picks some of them.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "${1:?usage: tidy.sh BUILD [PATTERN]}"
tidy=$(clang_tidy)

# Every object depends on config.h, so this dry run shows every compilation. Going without the
# precompiled headers also shows that each source includes what it uses.
compilations() {
    make --dry-run --what-if=config.h programs V=1 CC=COMPILER CXX=COMPILER LTO_FLAGS= PCH_FLAGS= |
        sed -nE 's/.*\bCOMPILER (.*) -MT .* -c -o [^ ]+ ([^&]*).*/\2 -- \1/p'
}

# A source that several targets compile is checked once for each set of Weft's own macros.
distinct() {
    awk -F ' -- ' '{
        key = $1
        sub(/.*`/, "", key)
        sub(/^([.][.]\/)*/, "", key)
        for (i = split($2, flags, " "); i > 0; i--)
            if (flags[i] ~ /^-DWEFT_/)
                key = key flags[i]
    } !seen[key]++'
}

make --silent config.h
compilations | grep -E "(${2:-}).* -- " | distinct | sed "s|^|$tidy --quiet |" |
    xargs --delimiter='\n' --max-args=1 --max-procs="$jobs" sh -c 2>&1 |
    sed '/^[0-9]* warnings\? generated\.$/d'
