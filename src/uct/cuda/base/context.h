// Finding the context that some memory needs, and making it current on the calling thread.
#pragma once

#include "ucs/base/non_movable.h"
#include "uct/cuda/base/driver.h"

#include <optional>

namespace weft::uct::cuda {

GpuContext context_of(CUcontext handle);

inline CUcontext handle_of(const GpuContext& context)
{
    return static_cast<CUcontext>(context.handle);
}

/// False while all the device memory that Weft has been given is of one context.
bool has_seen_several_contexts();

/// A GPU's primary context, which is made if there is none and then kept.
GpuContext primary_context(int ordinal);

/// The thread's context, or else the first GPU's primary one.
GpuContext default_context();

/// The thread's context, if the driver is running and it has one that is alive.
std::optional<GpuContext> current_context();

/// False once the context has been destroyed or reset, along with all that it owned.
bool is_alive(const GpuContext& context);

/// While a thread captures a graph in global mode, most calls by any other thread fail and
/// invalidate the capture, unless that thread's own mode is relaxed. This relaxes it for a while.
class RelaxedCaptureMode : NonMovable {
public:
    RelaxedCaptureMode() : is_exchanged_(exchange()) {}
    ~RelaxedCaptureMode()
    {
        if (is_exchanged_) {
            exchange();
        }
    }

private:
    bool exchange() { return driver.cuThreadExchangeStreamCaptureMode(&other_) == CUDA_SUCCESS; }

    CUstreamCaptureMode other_ = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool is_exchanged_;
};

/// Makes a context current while it lives, with the capture mode relaxed. Throws for a dead one.
class ContextScope : NonMovable {
public:
    explicit ContextScope(const GpuContext& context);
    ~ContextScope();

private:
    RelaxedCaptureMode relaxed_;
    bool has_pushed_ = false;
};

CUdevice device_at(int ordinal);
CUdevice current_device();

/// False too if the driver has never heard of the attribute.
bool supports(CUdevice device, CUdevice_attribute attribute);

} // namespace weft::uct::cuda
