#!/bin/bash
# Usage: copy-tracked.sh SOURCE TARGET
# Completes the source archive in the directory TARGET with every file that git tracks in SOURCE.
# The list goes along, so that an unpacked archive can make another.
set -euo pipefail
target=$(realpath "${2:?usage: copy-tracked.sh SOURCE TARGET}")
list=buildlib/tracked-files
cd "$1"

mkdir -p "$target/buildlib"
if [ -e .git ]; then
    git ls-files >"$target/$list"
elif [ -e $list ]; then
    cat $list >"$target/$list"
else
    echo "copy-tracked.sh: $PWD is neither a git checkout nor an archive made from one" >&2
    exit 1
fi
while read -r file; do
    [ -e "$target/$file" ] || echo "$file"
done <"$target/$list" | tar --create --no-recursion --verbatim-files-from --files-from=- |
    tar --extract --directory="$target" --no-same-owner
