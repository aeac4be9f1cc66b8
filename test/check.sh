# shellcheck shell=bash
# What the shell tests share. A test sources this, calls `check` for each case and ends in `finish`.
set -uo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0
export XDG_CONFIG_HOME=$scratch/config # An agent's secret file must not land in the user's home.

# check NAME COMMAND...: one case. It runs in an empty directory, and stops at its first error.
check() {
    local name=$1 directory status
    shift
    directory=$(mktemp -d "$scratch/case.XXXXXX")
    (
        set -e
        cd "$directory"
        "$@"
    ) >"$directory.log" 2>&1 </dev/null
    status=$?
    if [ $status -eq 0 ]; then
        echo "ok - $name"
    else
        echo "not ok - $name (status $status)"
        sed 's/^/    /' "$directory.log"
        failures=$((failures + 1))
    fi
}

finish() {
    [ "$failures" -eq 0 ]
}

skip_all() {
    echo "skipped: $1"
    exit 77
}

fail() {
    echo "$*" >&2
    exit 1
}

# expect STATUS PATTERN COMMAND...: COMMAND exits with STATUS, and prints a line that matches.
expect() {
    local wanted=$1 pattern=$2 output status=0
    shift 2
    output=$("$@" 2>&1) || status=$?
    [ "$status" -eq "$wanted" ] || fail "$*: status $status, not $wanted:"$'\n'"$output"
    grep -qE -- "$pattern" <<<"$output" || fail "$*: no line matches '$pattern':"$'\n'"$output"
}

# expect_output TEXT COMMAND...: COMMAND succeeds, and prints exactly TEXT.
expect_output() {
    local wanted=$1 output
    shift
    output=$("$@" 2>&1) || fail "$*: status $?:"$'\n'"$output"
    [ "$output" = "$wanted" ] || fail "$*: printed '$output', not '$wanted'"
}

# compile ARGUMENT...: the C compiler, which may be several words, with the build's sanitizer.
compile() {
    local command
    read -ra command <<<"${CC:-cc} ${SANITIZER_FLAGS:-}"
    "${command[@]}" -Wall -Wextra -Werror "$@"
}
