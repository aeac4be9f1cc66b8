#!/bin/bash
# Usage: unify.sh --with=SOURCE... COMPILER ARGUMENT...
# Runs one compilation, whose object also gets those sources. If they do not compile as one, as when
# two have a private name in common, it compiles each alone and joins the objects.
set -euo pipefail

sources=() includes=()
while [[ $1 == --with=* ]]; do
    sources+=("${1#--with=}") includes+=(-include "${1#--with=}")
    shift
done
if messages=$("$@" "${includes[@]}" 2>&1); then
    [ -z "$messages" ] || echo "$messages" >&2
    exit
fi
echo "unify.sh: compiling one by one, after: $(grep -m 1 error <<<"$messages")" >&2

command=() dependencies=
while [ $# -gt 0 ]; do
    case $1 in
    -o) object=$2 && shift ;;
    -MF) dependencies=$2 && shift ;;
    *.cc) sources+=("$1") ;;
    *) command+=("$1") ;;
    esac
    shift
done
parts=$(mktemp -d)
trap 'rm -rf "$parts"' EXIT
objects=()
for source in "${sources[@]}"; do
    objects+=("$parts/${source##*/}.o")
    "${command[@]}" ${dependencies:+-MF "${objects[-1]}.d"} -o "${objects[-1]}" "$source"
done
[ -z "$dependencies" ] || cat "$parts"/*.d >"$dependencies"
"$("${command[0]}" -print-prog-name=ld)" -r -o "$object" "${objects[@]}"
