#!/bin/bash
# Usage: wheels.sh PREFIX
# PyPI's nixl and ucxx wheels, unmodified and beside the OpenUCX that each brings, under weft-run.
weft_run_option=--report
source "$(dirname "$0")/clients.sh"
provide_python

# NIXL's wheel is built for a later UCP than Weft's, which is the one warning that is due.
without_version_note() {
    "$@" 2>&1 | sed '/WEFT WARN  the program was built for UCP 1[.]23,/d'
}

# carries TRANSPORT PROTOCOLS SCRIPT [ARGUMENT]: Weft's report shows each of the protocols.
carries() {
    local protocol
    UCX_TLS=${tls[$1]} passes 2 without_version_note \
        isolated "${on_weft[@]}" "$python" -B "$clients/$3" "${@:4}"
    [ -z "${WEFT_REFERENCE:-}" ] || return 0
    for protocol in $2; do
        grep -E "\b$1 +$protocol" output || fail "Weft did not carry $protocol over $1"
    done
}

check "NIXL over shm, with its progress thread" carries shm "put get eager" nixl_agents.py thread
check "NIXL over tcp, with its progress thread" carries tcp "put get eager" nixl_agents.py thread
check "NIXL over tcp, polled" carries tcp "put get eager" nixl_agents.py polled
for transport in shm tcp; do
    check "UCXX over $transport" carries $transport "eager rndv" ucxx_echo.py
done
finish
