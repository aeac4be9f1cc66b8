// What ROCm's own tests need of its runtime.
#pragma once

#include "gpu.h"

#include <hip/hip_runtime_api.h>

#define HIP(function) CALL_OF(::weft::test::rocm_gpu(), function)

namespace weft::test {

void must(hipError_t result, Caller caller = Caller());

} // namespace weft::test
