#include "uct/cuda/base/context.h"

#include <atomic>

namespace weft::uct::cuda {
namespace {

constinit std::atomic<std::uint64_t> first_id = UINT64_MAX;
constinit std::atomic<bool> has_seen_another = false;

void note_context(std::uint64_t id)
{
    std::uint64_t first = first_id;
    if (first == UINT64_MAX && first_id.compare_exchange_strong(first, id)) {
        return;
    }
    if (first != id && !has_seen_another) {
        has_seen_another = true;
    }
}

CUcontext context_of(const GpuContext& place)
{
    return static_cast<CUcontext>(place.handle);
}

CUcontext current_context()
{
    CUcontext context = nullptr;
    check(driver.cuCtxGetCurrent(&context), "read the thread's CUDA context");
    return context;
}

} // namespace

GpuContext place_of(CUcontext context)
{
    unsigned long long id = 0;
    check(driver.cuCtxGetId(context, &id), "identify a CUDA context");
    note_context(id);
    return {context, id};
}

bool has_seen_several_contexts()
{
    return has_seen_another;
}

// Releasing a primary context could destroy it under the application, which may hold none of its
// own if all that it has is VMM memory. So a reference too many, as when two threads race here,
// does no harm.
GpuContext primary_place(int ordinal)
{
    static std::array<std::atomic<CUcontext>, 256> retained;
    std::atomic<CUcontext>& known = retained.at(ordinal);
    CUcontext context = known.load();
    unsigned long long id = 0;
    if (context != nullptr && driver.cuCtxGetId(context, &id) == CUDA_SUCCESS) {
        return {context, id};
    }
    const RelaxedCaptureMode relaxed;
    check(driver.cuDevicePrimaryCtxRetain(&context, device_at(ordinal)),
          "open a GPU's primary CUDA context");
    known.store(context);
    return place_of(context);
}

GpuContext default_place()
{
    CUcontext context = current_context();
    return context != nullptr ? place_of(context) : primary_place(0);
}

std::optional<GpuContext> current_place()
{
    CUcontext context = nullptr;
    unsigned long long id = 0;
    if (driver.cuCtxGetCurrent(&context) != CUDA_SUCCESS || context == nullptr ||
        driver.cuCtxGetId(context, &id) != CUDA_SUCCESS) {
        return std::nullopt;
    }
    return GpuContext{context, id};
}

bool is_alive(const GpuContext& place)
{
    unsigned long long id = 0;
    return place.handle != nullptr && driver.cuCtxGetId(context_of(place), &id) == CUDA_SUCCESS &&
           id == place.id;
}

ContextScope::ContextScope(const GpuContext& place)
{
    if (!is_alive(place)) {
        throw Error(UCS_ERR_IO_ERROR, "cannot use a buffer's CUDA context: it has been destroyed");
    }
    if (current_context() != context_of(place)) {
        check(driver.cuCtxPushCurrent_v2(context_of(place)), "select a buffer's CUDA context");
        has_pushed_ = true;
    }
}

ContextScope::~ContextScope()
{
    if (has_pushed_) {
        CUcontext ours = nullptr;
        warn_unless_done(driver.cuCtxPopCurrent_v2(&ours), "restore the thread's CUDA context");
    }
}

CUdevice device_at(int ordinal)
{
    CUdevice device = 0;
    check(driver.cuDeviceGet(&device, ordinal), "find a CUDA device");
    return device;
}

CUdevice current_device()
{
    CUdevice device = 0;
    check(driver.cuCtxGetDevice(&device), "find a CUDA context's device");
    return device;
}

bool supports(CUdevice device, CUdevice_attribute attribute)
{
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value != 0;
}

} // namespace weft::uct::cuda
