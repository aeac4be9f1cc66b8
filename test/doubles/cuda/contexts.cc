// Contexts: each thread's stack of them, their flags and peers, and waits for their kernels.
#include "doubles/gpu/controls.h"
#include "driver.h"

#include <algorithm>
#include <array>

namespace weft::cuda_double {
namespace {

struct Contexts {
    std::array<CUctx_st, 32> all; ///< The primary ones come first.
    std::uint64_t last_id = 0;
};

/// The calls that are waiting for kernels, and that hold up all others meanwhile.
struct Stalls {
    unsigned count = 0;
};

/// Plain data, so that it still works in exit handlers.
struct Stack {
    std::array<CUcontext, 32> entries;
    std::size_t depth;
};

thread_local Stack stack;

CUcontext top()
{
    return stack.depth == 0 ? nullptr : stack.entries[stack.depth - 1];
}

CUcontext known(CUcontext handle)
{
    auto& all = the<Contexts>().all;
    require(handle != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    insist(std::any_of(all.begin(), all.end(), [&](CUctx_st& each) { return &each == handle; }),
           "a handle that was never a context", CUDA_ERROR_INVALID_CONTEXT);
    return handle;
}

CUcontext alive(CUcontext handle)
{
    require(known(handle)->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return handle;
}

void push(CUcontext context)
{
    insist(stack.depth < stack.entries.size(), "contexts are pushed and never popped");
    stack.entries[stack.depth++] = context;
}

CUcontext pop()
{
    insist(stack.depth > 0, "a pop without a push", CUDA_ERROR_INVALID_CONTEXT);
    return stack.entries[--stack.depth];
}

CUcontext primary(CUdevice device)
{
    check_device(device);
    return &the<Contexts>().all[device];
}

CUcontext revive(CUcontext context, CUdevice device)
{
    if (!context->alive)
        *context = {{true, device, ++the<Contexts>().last_id}};
    return context;
}

void destroy(CUcontext context)
{
    destroy_streams(context);
    destroy_memory(context);
    context->alive = false;
}

} // namespace

CUcontext current_context()
{
    CUcontext context = alive(top());
    check_health(context);
    return context;
}

void wait_behind_stalls(std::string_view name)
{
    constexpr std::string_view lock_free[] = {
        "cuCtxGet",       "cuCtxPop",  "cuCtxPush",           "cuDeviceGet",   "cuEventQuery",
        "cuMemGetAccess", "cuPointer", "cuStreamIsCapturing", "cuStreamQuery", "cuThreadExchange"};
    const bool needs_lock =
        name == "cuCtxGetFlags" ||
        std::ranges::none_of(lock_free, [&](auto start) { return name.starts_with(start); });
    sleep_until([&] { return the<Stalls>().count == 0 || !needs_lock; });
}

void note_kernel(CUstream_st& stream)
{
    auto& kernels = static_cast<CUcontext>(stream.context)->kernels;
    std::erase_if(kernels, [](const auto& has_ended) { return *has_ended; });
    kernels.push_back(end_of(stream));
}

void wait_for_kernels(const Context* context)
{
    for (const auto& has_ended : std::vector(static_cast<const CUctx_st*>(context)->kernels))
        sleep_until([&] { return *has_ended; });
}

void stall_for_kernels(const Context* context)
{
    ++the<Stalls>().count;
    wait_for_kernels(context);
    --the<Stalls>().count;
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

unsigned gpu_double_contexts()
{
    const std::lock_guard guard(the<Driver>().lock);
    const auto& all = the<Contexts>().all;
    return std::count_if(all.begin(), all.end(), [](const CUctx_st& each) { return each.alive; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev)
{
    return call([&] { *pctx = revive(primary(dev), dev); });
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
    return call([&] { destroy(primary(dev)); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags, int* active)
{
    return call([&] {
        *active = primary(dev)->alive ? 1 : 0;
        *flags = 0;
    });
}

// Every driver has this version, though newer headers declare only later ones.
extern "C" CUresult cuCtxCreate_v2(CUcontext* pctx, unsigned /*flags*/, CUdevice dev)
{
    return call([&] {
        check_device(dev);
        auto& all = the<Contexts>().all;
        const auto slot = std::find_if(all.begin() + device_count, all.end(),
                                       [](const CUctx_st& each) { return !each.alive; });
        require(slot != all.end(), CUDA_ERROR_OUT_OF_MEMORY);
        push(*pctx = revive(&*slot, dev));
    });
}

CUresult cuCtxDestroy(CUcontext ctx)
{
    return call([&] {
        destroy(alive(ctx));
        if (top() == ctx)
            pop();
    });
}

CUresult cuCtxGetCurrent(CUcontext* pctx)
{
    return call([&] { *pctx = top(); });
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    return call([&] { push(known(ctx)); });
}

CUresult cuCtxPopCurrent(CUcontext* pctx)
{
    return call([&] {
        CUcontext popped = pop();
        if (pctx != nullptr)
            *pctx = popped;
    });
}

CUresult cuCtxGetDevice(CUdevice* device)
{
    return call([&] { *device = alive(top())->device; });
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long* ctxId)
{
    return call([&] { *ctxId = alive(ctx != nullptr ? ctx : top())->id; });
}

CUresult cuCtxGetStreamPriorityRange(int* leastPriority, int* greatestPriority)
{
    return call([&] {
        current_context();
        if (leastPriority != nullptr)
            *leastPriority = 0;
        if (greatestPriority != nullptr)
            *greatestPriority = -5;
    });
}

CUresult cuCtxSynchronize()
{
    return call([] { insist(false, "a context was synchronised", CUDA_ERROR_NOT_SUPPORTED); });
}

CUresult cuCtxGetFlags(unsigned* flags)
{
    return call([&] { *flags = current_context()->flags; });
}

CUresult cuCtxSetFlags(unsigned flags)
{
    return call([&] {
        CUcontext context = current_context();
        if (flags != context->flags) {
            refuse_in_any_capture(context);
            stall_for_kernels(context);
            wait_for(legacy_stream());
            context->flags = flags;
        }
    });
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    return call([&] {
        CUcontext context = current_context();
        require(Flags == 0);
        require(peerContext->device != context->device &&
                    can_access_peer(context->device, gpu_of(peerContext->device)),
                CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        context->peers |= 1U << peerContext->device;
    });
}

CUresult cuCtxDisablePeerAccess(CUcontext peerContext)
{
    return call([&] { current_context()->peers &= ~(1U << peerContext->device); });
}
