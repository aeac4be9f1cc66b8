// What the parts of the stand-in CUDA driver share.
#pragma once

#include "doubles/gpu/allocations.h"
#include "doubles/gpu/streams.h"

#include <cuda.h>

/// A handle is reused after its context has gone. An ID is not.
struct CUctx_st : weft::gpu_double::Context {};

namespace weft::cuda_double {

using namespace gpu_double;

inline CUresult call(const std::function<void()>& body, Needs needs = Needs::start,
                     const char* name = __builtin_FUNCTION())
{
    return static_cast<CUresult>(frame(body, needs, name));
}

void check_device(CUdevice device);

/// The thread's context, which must be usable.
CUcontext current_context();
/// Each destroys what belongs to a dying context.
void destroy_streams(CUcontext context);
void destroy_memory(CUcontext context);

/// Has `work` done in the stream's order.
void enqueue(CUstream stream, std::function<void()> work);

} // namespace weft::cuda_double
