#!/bin/bash
# Runs test_gpu, with any arguments, on each stand-in driver that was built, or on those that
# WEFT_TEST_DOUBLES lists. Finding no GPU there is a failure.
source "$(dirname "$0")/../../doubles/gpu/env.sh"
build=${abs_top_builddir:-$PWD}
status=0

filter_for() {
    case $1 in
    cuda) echo '*' ;;
    # The releases differ only in how they describe, import and export memory.
    rocm5) echo 'Device*:Rocm*:GpuDetection*:GpuProcess*:GpuMemory*' ;;
    # Who allocated the memory matters to no transport, so one of them is enough.
    *) echo '*-GpuMatrix.*/self_library*:GpuMatrix.*/tcp_library*' ;;
    esac
}

for double in ${WEFT_TEST_DOUBLES:-cuda ze rocm6 rocm5}; do
    vendor=${double%[56]}
    (
        use_gpu_doubles "$build" "${double#"$vendor"}"
        has_gpu_module "$vendor" || exit 0
        # As under a scheduler, the process's numbers for its GPUs are not the node's.
        gpus=0,3,6,1,7,4,5
        export CUDA_VISIBLE_DEVICES=$gpus HIP_VISIBLE_DEVICES=$gpus ZE_AFFINITY_MASK=$gpus
        echo "On the stand-in for $double:"
        export GTEST_FILTER=${GTEST_FILTER:-$(filter_for "$double")}
        WEFT_TEST_GPU=$vendor "$build/test/gtest/test_gpu" "$@"
    ) || status=1
done
exit $status
