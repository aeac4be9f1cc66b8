// What the parts of the stand-in HIP runtime share.
#pragma once

#include "doubles/gpu/allocations.h"
#include "doubles/gpu/streams.h"
#include "doubles/rocm/release.h"

#include <hip/hip_runtime_api.h>

namespace weft::rocm_double {

using namespace gpu_double;

/// Any call starts the runtime, and an error stays with the thread until it is fetched.
hipError_t call(const std::function<void()>& body, const char* name = __builtin_FUNCTION());

void check_device(int device);
Context* current_context();

/// Ends the call, and ruins the capture, unless this thread's mode is the relaxed one.
void forbid_during_capture();

bool is_from_hsa(const void* pointer);

} // namespace weft::rocm_double
