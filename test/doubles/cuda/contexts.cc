// Contexts, and each thread's stack of them.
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
