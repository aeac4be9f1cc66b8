#!/bin/bash
# tidy.sh BUILD [PATTERN]: runs clang-tidy on each source that the configured directory BUILD
# compiles, with the flags it is compiled with. PATTERN, for grep -E, picks some of them.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "${1:?usage: tidy.sh BUILD [PATTERN]}"
tidy=$(clang_tidy)

# Parsing the standard library for every source would take a third of the time.
precompile() {
    local compiler=${tidy/clang-tidy/clang++}
    "$compiler" -std=c++20 -pthread -fPIC -fno-semantic-interposition -fvisibility-inlines-hidden "-O$2" \
        -fpch-instantiate-templates -x c++-header "$root/buildlib/pch/$1.h" -o "tidy-$1.pch" 2>/dev/null &&
        echo "-O$2 -include-pch tidy-$1.pch"
}

# Every object depends on config.h, so this dry run shows every compilation.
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
standard=$(precompile standard 2) || true
testing=$(precompile testing 0) || true
compilations | grep -E "(${2:-}).* -- " | distinct |
    sed -E -e "/-std=c[+][+]20/ { /test\/gtest.* -- / { s/\$/ $testing/; b }; s/\$/ $standard/ }" | sed "s|^|$tidy --quiet |" |
    xargs --delimiter='\n' --max-args=1 --max-procs="$jobs" sh -c 2>&1 |
    sed '/^[0-9]* warnings\? generated\.$/d'
