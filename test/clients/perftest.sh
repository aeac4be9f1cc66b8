#!/bin/bash
# Usage: test/clients/perftest.sh PREFIX
# Runs the UCP tests of OpenUCX's own ucx_perftest binary on Weft's libucp.
weft_run_option=--keep-ucs
source "$(dirname "$0")/clients.sh"

provide_openmpi

# both_ends PERFTEST ARGUMENT...: a server, and once it listens, its client.
both_ends() {
    local port=13337 server
    "$1" -p $port &
    server=$!
    until ss -Hltn "sport = :$port" | grep -q .; do
        kill -0 $server || return 1
        sleep 0.02
    done
    "$1" 127.0.0.1 -p $port "${@:2}" || { kill $server; return 1; }
    wait $server
}
export -f both_ends

# runs TRANSPORT TEST SIZE PROTOCOL
runs() {
    UCX_TLS=${tls[$1]} UCX_REPORT=y isolated "${on_weft[@]}" bash -c 'both_ends "$@"' bash \
        "$openmpi/bin/ucx_perftest" -t "$2" -s "$3" -n 200 -w 10 2>&1 | tee output
    grep -qE '^Final: +200 ' output
    [ -n "${WEFT_REFERENCE:-}" ] ||
        expect 0 . grep -E "^weft: +pid +[0-9]+ +$1 +$4[^ ]* +out +([2-9][0-9]{2}|[0-9]{4,}) " output
}

runs_everywhere() {
    local transport
    for transport in shm tcp; do
        runs $transport "$1" 8 "$2"
        [ $# -lt 3 ] || runs $transport "$1" 1048576 "$3"
    done
}

# Each test, with the protocol of its small messages and, if it has any, of its large ones.
while read -ra row; do
    check "OpenUCX's ucx_perftest -t ${row[0]}" runs_everywhere "${row[@]}"
done <<'END'
tag_lat       eager  rndv
tag_bw        eager  rndv
tag_sync_lat  (eager|rndv)  rndv
tag_sync_bw   (eager|rndv)  rndv
ucp_am_lat    eager  rndv
ucp_am_bw     eager  rndv
stream_lat    eager  (eager|rndv)
stream_bw     eager  (eager|rndv)
ucp_put_lat   put    put
ucp_put_bw    put    put
ucp_get       get    get
ucp_add       atomic
ucp_fadd      atomic
ucp_swap      atomic
ucp_cswap     atomic
END
finish
