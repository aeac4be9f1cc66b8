#!/bin/bash
# Usage: test/clients/mpi4py.sh PREFIX [GROUP]...
# Runs mpi4py's own tests on Open MPI, with 2 and 3 ranks, over shared memory and over TCP. They
# come from its source archive, which pip downloads. The groups are p2p, collective, rma and thread.
WEFT_TIMEOUT=${WEFT_TIMEOUT:-900}
source "$(dirname "$0")/clients.sh"
shift

declare -A modules=(
    [p2p]="test_p2p*.py test_msgzero.py test_request.py"
    [collective]="test_cco_buf.py test_cco_nb_buf.py test_cco_obj.py"
    [rma]="test_rma*.py test_win.py"
    [thread]="test_threads.py"
)
[ $# -gt 0 ] || set -- p2p collective rma thread

# Left to itself, Open MPI keeps the windows that it allocates on one host away from UCP.
export OMPI_MCA_osc=ucx

provide_openmpi
python=$openmpi/bin/python
release=mpi4py-$("$python" -c 'import mpi4py; print(mpi4py.__version__)')
if [ ! -d "$build_root/$release/test" ]; then
    say "Downloading $release to $build_root"
    quietly "$scratch/pip.log" "$python" -m pip download --no-deps --no-binary mpi4py \
        --dest "$scratch" "${release/-/==}"
    mkdir -p "$build_root"
    tar -xf "$scratch/$release.tar.gz" -C "$build_root" "$release/test"
fi

# runs GROUP TRANSPORT RANKS
runs() {
    local patterns
    read -ra patterns <<<"${modules[$1]}"
    passes_over "$2" "$3" "$openmpi/bin/mpirun" "${crowded[@]}" -n "$3" "$python" -m mpi4py \
        "$clients/mpi4py_rank.py" "$build_root/$release/test" "$(expected "$2")" "${patterns[@]}"
    grep '^ran ' output >"$scratch/summary"
}

for group in "$@"; do
    [ -n "${modules[$group]:-}" ] || die "no group '$group'; there are: ${!modules[*]}"
    for transport in shm tcp; do
        for ranks in 2 3; do
            : >"$scratch/summary"
            check "mpi4py, $group, $transport, $ranks ranks" runs "$group" $transport $ranks
            sed 's/^/    /' "$scratch/summary"
        done
    done
done
finish
