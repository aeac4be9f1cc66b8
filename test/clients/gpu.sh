#!/bin/bash
# Usage: test/clients/gpu.sh PREFIX
# On a machine with an NVIDIA GPU, sends device buffers with the PyTorch of python3, with the
# CUDA-aware Open MPI on the PATH, and with ucx_perftest. It downloads nothing.
source "$(dirname "$0")/clients.sh"

python3 -c 'import ctypes, sys; sys.exit(ctypes.CDLL("libcuda.so.1").cuInit(0))' 2>/dev/null ||
    skip_all "the GPU clients, since python3 finds no NVIDIA driver with a GPU"

if ! command -v ip >/dev/null; then
    mkdir "$scratch/bin"
    ln -s "$clients/loopback_up.py" "$scratch/bin/ip"
    PATH=$PATH:$scratch/bin
fi
export PYTHONDONTWRITEBYTECODE=1
tls=([shm]="${tls[shm]},cuda" [tcp]="${tls[tcp]},cuda")

# sends_tensors TRANSPORT EXPANDABLE
sends_tensors() {
    PYTORCH_CUDA_ALLOC_CONF=expandable_segments:$2 UCX_TLS=${tls[$1]} passes 2 isolated \
        "${deadline[@]}" python3 "$clients/gpu_tensors.py" "$prefix/lib/libucp.so.0" "$1"
    grep '^sent ' output >"$scratch/summary"
}

# exchanges_buffers TRANSPORT
exchanges_buffers() {
    mpicc -O1 -Wall -Wextra -Werror -I"$prefix/include" -o gpu_mpi "$clients/gpu_mpi.c" \
        "$clients/verify.c" -ldl
    passes_over "$1" 2 mpirun "${crowded[@]}" -n 2 ./gpu_mpi "$1"
}

if python3 -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
    for transport in shm tcp; do
        for expandable in False True; do
            : >"$scratch/summary"
            check "PyTorch, $transport, expandable segments $expandable" \
                sends_tensors $transport $expandable
            sed 's/^/    /' "$scratch/summary"
        done
    done
else
    echo "skipped: PyTorch, since python3 has none that can use the GPU"
fi

if [[ $(ompi_info --parsable --all 2>&1) == *mca:pml:ucx:version:* ]]; then
    for transport in shm tcp; do
        check "CUDA-aware Open MPI, $transport" exchanges_buffers $transport
    done
else
    echo "skipped: Open MPI, since the PATH has none with the UCX layer, which takes device buffers"
fi

export PYTHONPATH=$prefix/lib/python${PYTHONPATH:+:$PYTHONPATH}
if python3 -c 'import torch, weft' 2>/dev/null; then
    check "the agent's example, between two PyTorch processes" expect 0 "has the prompt" \
        isolated "${deadline[@]}" python3 "$root/examples/prefill_decode.py" cuda
    check "the agent's example of stream order" expect 0 "has all 16 layers" \
        isolated "${deadline[@]}" python3 "$root/examples/layer_by_layer.py"
    check "the agent's stream order, from PyTorch" isolated "${deadline[@]}" python3 -m pytest -rs \
        -p no:cacheprovider "$root"/bindings/python/tests/test_{,torch_}streams.py
else
    echo "skipped: the agent, since python3 lacks PyTorch, or the weft module in PREFIX/lib/python"
fi

check "ucx_perftest" isolated "$root/test/tools/perftest-gpu.sh" "$prefix/bin/ucx_perftest"
finish
