#!/bin/bash
# Usage: test/rdma/prepare-mpi.sh PREFIX SHARE
# Builds the MPI program outside the slow guest, and writes SHARE/mpi.sh, which runs it over rc.
source "$(dirname "$0")/../clients/clients.sh"
share=$(realpath "$2")

provide_openmpi
build_client openmpi "$openmpi" "$clients"/mpi/*.c -lmpi
cp "$scratch/openmpi" "$share"
{
    echo '#!/bin/bash'
    declare -p "${!OMPI_@}"
    printf '%q ' exec env UCX_TLS=rc,self OMPI_MCA_osc=ucx "${on_weft[@]}" \
        "$openmpi/bin/mpirun" "${crowded[@]}" -n 2 "$share/openmpi" rc single
} >"$share/mpi.sh"
chmod +x "$share/mpi.sh"
