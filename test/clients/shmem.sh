#!/bin/bash
# Usage: test/clients/shmem.sh PREFIX
# Runs the OpenSHMEM program under Open MPI's oshrun, over shared memory and over TCP.
source "$(dirname "$0")/clients.sh"

provide_openmpi
build_client shmem "$openmpi" "$clients/shmem.c" -loshmem -lmpi

for transport in shm tcp; do
    for ranks in 2 3; do
        check "oshrun, $transport, $ranks ranks" passes_over $transport $ranks \
            "$openmpi/bin/oshrun" "${crowded[@]}" -n $ranks "$scratch/shmem" "$(expected $transport)"
    done
done
finish
