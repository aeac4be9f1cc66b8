#include "uct/cuda/base/context.h"

#include <atomic>

namespace weft::uct::cuda {
namespace {

constinit std::atomic<std::uint64_t> first_id = UINT64_MAX;
constinit std::atomic<bool> has_seen_another = false;

CUcontext current_handle()
{
    CUcontext handle = nullptr;
    check(driver.cuCtxGetCurrent(&handle), "read the thread's CUDA context");
    return handle;
}

/// Nothing for a null handle, or one whose context has been destroyed.
std::optional<GpuContext> identify(CUcontext handle)
{
    unsigned long long id = 0;
    if (handle == nullptr || driver.cuCtxGetId(handle, &id) != CUDA_SUCCESS) {
        return std::nullopt;
    }
    return GpuContext{handle, id};
}

} // namespace

GpuContext context_of(CUcontext handle)
{
    unsigned long long id = 0;
    check(driver.cuCtxGetId(handle, &id), "identify a CUDA context");
    std::uint64_t first = first_id;
    const bool is_first = first == UINT64_MAX && first_id.compare_exchange_strong(first, id);
    if (!is_first && first != id && !has_seen_another) {
        has_seen_another = true;
    }
    return {handle, id};
}

bool has_seen_several_contexts()
{
    return has_seen_another;
}

// The primary context is never released: that could destroy it under an application that has only
// VMM memory, and so holds no reference. An extra one, as when two threads race here, does no harm.
GpuContext primary_context(int ordinal)
{
    static std::array<std::atomic<CUcontext>, 256> retained;
    std::atomic<CUcontext>& known = retained.at(ordinal);
    CUcontext handle = known.load();
    if (const std::optional<GpuContext> alive = identify(handle)) {
        return *alive;
    }
    const RelaxedCaptureMode relaxed;
    check(driver.cuDevicePrimaryCtxRetain(&handle, device_at(ordinal)),
          "open a GPU's primary CUDA context");
    known.store(handle);
    return context_of(handle);
}

GpuContext default_context()
{
    CUcontext handle = current_handle();
    return handle != nullptr ? context_of(handle) : primary_context(0);
}

std::optional<GpuContext> current_context()
{
    CUcontext handle = nullptr;
    return driver.cuCtxGetCurrent(&handle) == CUDA_SUCCESS ? identify(handle) : std::nullopt;
}

bool is_alive(const GpuContext& context)
{
    return identify(handle_of(context)) == context;
}

ContextScope::ContextScope(const GpuContext& context)
{
    if (!is_alive(context)) {
        throw Error(UCS_ERR_IO_ERROR, "cannot use a buffer's CUDA context: it has been destroyed");
    }
    if (current_handle() != handle_of(context)) {
        check(driver.cuCtxPushCurrent_v2(handle_of(context)), "select a buffer's CUDA context");
        has_pushed_ = true;
    }
}

ContextScope::~ContextScope()
{
    if (has_pushed_) {
        CUcontext ours = nullptr;
        warn_on_failure(driver.cuCtxPopCurrent_v2(&ours), "restore the thread's CUDA context");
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
