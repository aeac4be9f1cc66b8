#!/bin/bash
# check-library.sh LIBRARY PREFIXES [OBJECTS]: prints what would make LIBRARY a bad guest in another
# program, and fails if anything does. PREFIXES, such as 'ucp|weft', are those of the names it may
# export. OBJECTS, an archive or object file, is its own code, apart from the C++ run time.
set -euo pipefail
library=${1:?usage: check-library.sh LIBRARY PREFIXES [OBJECTS]}
prefixes=${2:?usage: check-library.sh LIBRARY PREFIXES [OBJECTS]}

exports=$(nm --dynamic --defined-only "$library")
dynamic=$(readelf --dynamic "$library")
sections=$([ $# -lt 3 ] || readelf --wide --sections "$3")

faults=$(
    awk -v allowed="^($prefixes)_" 'NF && $NF !~ allowed { print "exports " $NF }' <<<"$exports"
    awk -F '[][]' '
        /\(NEEDED\)/ && $2 !~ /^(ld-linux.*|ld64|lib(c|m|dl|rt|pthread|numa))[.]so/ { print "needs " $2 }
        /\(R(UN)?PATH\)/ && $2 ~ /(^|:)[^$]/ { print "has the fixed run path " $2 }
        /\(VERDEF\)/ { print "has symbol versions" }
        /NODELETE/ { stays = 1 }
        END { if (!stays) print "can be unloaded" }' <<<"$dynamic"
    awk '/^File: / { object = $2 } / INIT_ARRAY / { print "runs code at load time", object }' <<<"$sections"
)

[ -z "$faults" ] || {
    echo "$library:"
    echo "$faults"
    exit 1
}
