// What ROCm's own tests need of its runtime.
#pragma once

#include "gpu.h"

#include <hip/hip_runtime_api.h>

#define HIP(function) CALL_OF(::weft::test::rocm_gpu(), function)

namespace weft::test {

/// From the first pool of an HSA agent, through HSA alone. `gpu` counts all that HSA sees, and -1
/// is the processor.
Block allocate_from_hsa(int gpu, size_t size);

void must(hipError_t result, Caller caller = Caller());

} // namespace weft::test
