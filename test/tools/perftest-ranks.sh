#!/bin/bash
# Usage: test/tools/perftest-ranks.sh PREFIX
# Runs Weft's ucx_perftest as two ranks under the launchers of Open MPI and MPICH: on one host, and
# on two hosts that are network namespaces.
source "$(dirname "$0")/../clients/clients.sh"

provide_openmpi
provide_mpich
hosts=10.77.0.1,10.77.0.2
shell=$clients/enter-host.sh

# measures TRANSPORT LAUNCHER...: one rank prints one row, for data that went over TRANSPORT.
measures() {
    "${@:2}" -n 2 "$prefix/bin/ucx_perftest" -t tag_lat -n 100 -V -X 2>&1 | tee output
    expect_output 1 grep -cE "^Final: +100 .* eager over $1\$" output
}

on_one_host() {
    measures shm isolated "${deadline[@]}" "$@"
}

on_two_hosts() {
    measures tcp unshare "$privilege" --net --mount "$clients/cluster.sh" $hosts "${deadline[@]}" "$@"
}

check "ucx_perftest under Open MPI" on_one_host "$openmpi/bin/mpirun" "${crowded[@]}"
check "ucx_perftest under MPICH" on_one_host "$mpich/bin/mpiexec" -launcher fork \
    -hosts 127.0.0.1 -localhost 127.0.0.1
if privilege=$(unshare_privilege); then
    check "ucx_perftest under Open MPI, on two hosts" on_two_hosts "$openmpi/bin/mpirun" \
        --prtemca plm_ssh_agent "$shell" --prtemca plm_ssh_no_tree_spawn 1 --host $hosts --bind-to none
    check "ucx_perftest under MPICH, on two hosts" on_two_hosts "$mpich/bin/mpiexec" \
        -launcher rsh -launcher-exec "$shell" -hosts $hosts -localhost 10.77.0.254
else
    echo "skipped: ucx_perftest on two hosts, since this user may not make network namespaces"
fi
finish
