#!/bin/bash
# tidy.sh BUILD [PATTERN]: runs clang-tidy on each source that the configured directory BUILD
# compiles, with the flags it is compiled with. PATTERN, for grep -E, picks some of them.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "${1:?usage: tidy.sh BUILD [PATTERN]}"
tidy=$(clang_tidy)

# Every object depends on config.h, so this dry run shows every compilation, as "SOURCE -- FLAGS".
compilations() {
    make --dry-run --what-if=config.h programs V=1 CC=COMPILER CXX=COMPILER LTO_FLAGS= PCH_FLAGS= |
        sed -nE 's/.*\bCOMPILER (.*) -MT .* -c -o [^ ]+ ([^&]*).*/\2 -- \1/p' |
        sed -E "s|^.*\`||; s|^([.][.]/)*||; s|^$root/||; s|^${root#/}/||; s| +--| --|"
}

# A source that several targets compile is checked once for each set of Weft's own macros.
distinct() {
    awk -F ' -- ' '{
        key = $1
        for (i = split($2, flags, " "); i > 0; i--)
            if (flags[i] ~ /^-DWEFT_/)
                key = key flags[i]
    } !seen[key]++'
}

# Headers take most of the time, so the sources of a folder that share their flags go together.
grouped() {
    awk -F ' -- ' '{
        folder = $1
        if ($1 ~ /[.]cc$/)
            sub(/[^\/]*$/, "", folder)
        sources[folder " -- " $2] = sources[folder " -- " $2] " " $1
    } END {
        for (key in sources)
            print sources[key] substr(key, index(key, " -- "))
    }'
}

# lint SOURCE... -- FLAG...: if the sources do not compile as one, it takes them in two halves.
# The analyser treats what a file called UnifiedSource includes as it does a main file.
lint() {
    local sources=() unit output
    while [ "$1" != -- ]; do
        sources+=("$1") && shift
    done
    if [ ${#sources[@]} -eq 1 ]; then
        "$tidy" --quiet "$root/${sources[0]}" "$@"
        return
    fi
    unit=$(mktemp --suffix=.cc "tidy/${sources[0]%%/*}/UnifiedSource-XXXXXX")
    printf '#include "%s" // NOLINT(bugprone-suspicious-include)\n' "${sources[@]/#/$root/}" >"$unit"
    output=$("$tidy" --quiet "$unit" "$@" 2>&1) && return
    if [[ $output != *clang-diagnostic-error* ]]; then
        echo "$output"
        return 1
    fi
    local half=$((${#sources[@]} / 2)) status=0
    lint "${sources[@]:0:half}" "$@" || status=1
    lint "${sources[@]:half}" "$@" && return $status
}

make --silent config.h
rm -rf tidy && mkdir -p tidy/{src,test,examples}
cp "$root/.clang-tidy" tidy && cp "$root/test/.clang-tidy" tidy/test
export root tidy
export -f lint
compilations | grep -E "(${2:-}).* -- " | distinct | grouped | sed 's/^/lint/' |
    xargs --delimiter='\n' --max-args=1 --max-procs="$jobs" bash -c 2>&1 |
    sed '/^[0-9]* warnings\? generated\.$/d'
