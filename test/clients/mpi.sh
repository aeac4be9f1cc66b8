#!/bin/bash
# Usage: test/clients/mpi.sh PREFIX [PATTERN]
# Runs the MPI program on Open MPI and on MPICH: over shared memory, over TCP, and on four hosts
# that are network namespaces. PATTERN, for grep -E, picks runs by name.
source "$(dirname "$0")/clients.sh"
pattern=${2:-}

provide_openmpi
provide_mpich
build_client openmpi "$openmpi" "$clients"/mpi/*.c -lmpi
build_client mpich "$mpich" "$clients"/mpi/*.c -lmpi

check_if_picked() {
    if grep -qE "$pattern" <<<"$1"; then
        check "$@"
    fi
}

# on_one_host MPI TRANSPORT RANKS THREADS
on_one_host() {
    local launcher=("$mpich/bin/mpiexec" -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)
    [ "$1" = mpich ] || launcher=("$openmpi/bin/mpirun" "${crowded[@]}")
    passes_over "$2" "$3" "${launcher[@]}" -n "$3" "$scratch/$1" "$(expected "$2")" "$4"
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
        "${on_weft[@]}" "${launcher[@]}" -n 4 "$scratch/$1" "$(expected tcp)" single
    if [ -z "${WEFT_REFERENCE:-}" ]; then
        expect_output 4 grep -cE '^weft: +pid +[0-9]+ +tcp +eager +out +[1-9]' output
    fi
}

# notices COMPLAINT [ARGUMENT OF env]...: the program's proof that Weft carried its data can fail.
notices() {
    expect 1 "$1" isolated "${on_weft[@]}" env "${@:2}" "$openmpi/bin/mpirun" "${crowded[@]}" -n 2 \
        "$scratch/openmpi" shm single
}

check_if_picked "the program notices OpenUCX" notices "Weft is not loaded" -u LD_PRELOAD
if [ -z "${WEFT_REFERENCE:-}" ]; then
    check_if_picked "the program notices a mixture" \
        notices "is not Weft's" LD_PRELOAD="$prefix/lib/libucp.so.0"
    check_if_picked "the program notices the wrong transport" \
        notices "over tcp, not shm" UCX_TLS="${tls[tcp]}"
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
