#!/bin/bash
# Usage: test/clients/mpi.sh PREFIX [PATTERN]
# Runs the MPI program on Open MPI and on MPICH: over shared memory, over TCP, and on four hosts
# that are network namespaces. PATTERN, for grep -E, picks runs by name.
weft_run_option=--nolocal
source "$(dirname "$0")/clients.sh"
pattern=${2:-}

provide_openmpi
provide_mpich
build_client openmpi "$openmpi" "$clients"/mpi/*.c -lmpi
build_client mpich "$mpich" "$clients"/mpi/*.c -lmpi
build_client local-openmpi "$openmpi" "$clients/local_ranks.c" -lmpi
build_client local-mpich "$mpich" "$clients/local_ranks.c" -lmpi
# shellcheck disable=SC2034 # used by name
mpich_here=("$mpich/bin/mpiexec" -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)
openmpi_here=("$openmpi/bin/mpirun" "${crowded[@]}")

check_if_picked() {
    if grep -qE "$pattern" <<<"$1"; then
        check "$@"
    fi
}

# on_one_host MPI TRANSPORT RANKS THREADS: the run with threads has all of Open MPI's windows on UCP.
on_one_host() {
    local -n launcher=$1_here
    [ "$4" = single ] || export OMPI_MCA_osc=ucx
    passes_over "$2" "$3" "${launcher[@]}" -n "$3" "$scratch/$1" "$(expected "$2")" "$4"
}

# by_default COMMAND...: under weft-run with no option, with all that is printed in ./output.
by_default() {
    isolated "${deadline[@]}" "$prefix/bin/weft-run" "$@" 2>&1 | tee output
}

# keeps_local_ranks MPI NOTES [OPTION]...: NOTES is how often weft-run says that Weft was not used.
keeps_local_ranks() {
    local -n launcher=$1_here
    by_default "${launcher[@]}" "${@:3}" -n 2 "$scratch/local-$1"
    grep -qx 'rank 0 is 0 of 2 here, and reads 42' output
    grep -qx 'rank 1 is 1 of 2 here, and reads 42' output
    expect 1 '^0$' grep -c 'internal to OpenUCX' output
    [ "$(grep -c 'no process used Weft' output)" = "$2" ]
}

# It frees its window while it holds a lock, which hangs Open MPI 5's UCX component.
mutex_works() {
    by_default "${openmpi_here[@]}" -n 2 "$openmpi/bin/python" -B -c '
from mpi4py import MPI
from mpi4py.util.sync import Mutex
for _ in range(200):
    mutex = Mutex(comm=MPI.COMM_WORLD)
    mutex.acquire()
    mutex.free()'
}

# on_four_hosts MPI: UCX_TLS is not set, so Weft has to see for itself that only TCP reaches.
# The ranks start with an empty environment, as under ssh: all that they have, weft-run passed on.
on_four_hosts() {
    local hosts=10.77.0.1,10.77.0.2,10.77.0.3,10.77.0.4 shell=$clients/enter-host.sh
    local launcher=("$mpich/bin/mpiexec" -launcher rsh -launcher-exec "$shell" -hosts "$hosts"
        -localhost 10.77.0.254)
    [ "$1" = mpich ] || launcher=("$openmpi/bin/mpirun" --prtemca plm_ssh_agent "$shell"
        --prtemca plm_ssh_no_tree_spawn 1 --host "$hosts" --bind-to none)
    UCX_REPORT=y passes 4 unshare "$privilege" --net --mount "$clients/cluster.sh" "$hosts" \
        "${on_weft[@]}" env -u MPIR_CVAR_NOLOCAL -u MPIR_CVAR_CH4_NETMOD \
        "${launcher[@]}" -n 4 "$scratch/$1" "$(expected tcp)" single
    if [ -z "${WEFT_REFERENCE:-}" ]; then
        expect_output 4 grep -cE '^weft: +pid +[0-9]+ +tcp +eager +out +[1-9]' output
        expect 1 '^0$' grep -c 'no process used Weft' output
    fi
}

# notices COMPLAINT [ARGUMENT OF env]...: the program's proof that Weft carried its data can fail.
notices() {
    expect 1 "$1" isolated "${on_weft[@]}" env "${@:2}" "${openmpi_here[@]}" -n 2 \
        "$scratch/openmpi" shm single
}

check_if_picked "the program notices OpenUCX" notices "Weft is not loaded" -u LD_PRELOAD
if [ -z "${WEFT_REFERENCE:-}" ]; then
    check_if_picked "the program notices a mixture" \
        notices "is not Weft's" LD_PRELOAD="$prefix/lib/libucp.so.0"
    check_if_picked "the program notices the wrong transport" \
        notices "over tcp, not shm" UCX_TLS="${tls[tcp]}"
    check_if_picked "openmpi keeps its local ranks by default" keeps_local_ranks openmpi 0
    check_if_picked "mpich keeps its local ranks by default" keeps_local_ranks mpich 1
    check_if_picked "openmpi runs with UCC" keeps_local_ranks openmpi 0 --mca coll_ucc_enable 1 \
        --mca coll_ucc_priority 100
    check_if_picked "mpi4py's Mutex works by default" mutex_works
fi

for mpi in openmpi mpich; do
    for transport in shm tcp; do
        check_if_picked "$mpi, $transport, 2 ranks" on_one_host $mpi $transport 2 single
        check_if_picked "$mpi, $transport, 3 ranks with threads" on_one_host $mpi $transport 3 multiple
    done
    if privilege=$(unshare_privilege); then
        check_if_picked "$mpi, 4 namespaces" on_four_hosts $mpi
    else
        echo "skipped: $mpi, 4 namespaces, since this user may not make network namespaces"
    fi
done
finish
