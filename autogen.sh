#!/bin/sh
# Generates ./configure. Needs autoconf, automake, libtool and pkg-config.
set -eu
cd "$(dirname "$0")"

for tool in autoreconf automake libtoolize pkg-config; do
    if ! command -v "$tool" >/dev/null; then
        echo "autogen.sh: $tool is missing; install autoconf, automake, libtool and pkg-config" >&2
        exit 1
    fi
done

mkdir -p buildlib/aux
autoreconf --install "$@"
