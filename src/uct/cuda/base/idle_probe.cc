#include "uct/cuda/base/idle_probe.h"

#include "uct/cuda/base/context.h"

#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::uct::cuda {
namespace {

constexpr std::size_t pool_size = 16;
constexpr const char* empty_module = ".version 6.0\n.target sm_50\n.address_size 64\n";

/// An unload takes 10 µs in an idle context. One that took longer has waited only for the kernels
/// that it found, and others may have been launched since.
constexpr std::chrono::microseconds max_idle_unload{200};

using Pools = kit::LockedMap<std::vector<CUmodule>>; ///< By context.

CUmodule take(Pools& pools, const GpuContext& context)
{
    const std::lock_guard held(pools.mutex);
    const auto pool = pools.entries.find(context.id);
    if (pool == pools.entries.end() || pool->second.empty()) {
        return nullptr;
    }
    CUmodule module = pool->second.back();
    pool->second.pop_back();
    return module;
}

void refill(Pools& pools, const GpuContext& context, std::size_t count)
{
    for (; count != 0; --count) {
        CUmodule module = nullptr;
        check(driver.cuModuleLoadData(&module, empty_module), "load an empty CUDA module");
        const std::lock_guard held(pools.mutex);
        pools.entries[context.id].push_back(module);
    }
}

} // namespace

void prepare_idle_probe(const GpuContext& context)
{
    auto& pools = kit::singleton<Pools>();
    std::unique_lock held(pools.mutex);
    const bool is_new = pools.entries.try_emplace(context.id).second;
    held.unlock();
    refill(pools, context, is_new ? pool_size : 0);
}

void await_idle(const GpuContext& context)
{
    auto& pools = kit::singleton<Pools>();
    const ContextScope scope(context);
    std::size_t used = 0;
    while (CUmodule module = take(pools, context)) {
        ++used;
        const auto start = std::chrono::steady_clock::now();
        check(driver.cuModuleUnload(module), "wait for CUDA's kernels");
        if (std::chrono::steady_clock::now() - start <= max_idle_unload) {
            break;
        }
        // The end of a kernel is when its program is likeliest to launch the next.
        std::this_thread::sleep_for(std::chrono::milliseconds(used));
    }
    refill(pools, context, used);
}

} // namespace weft::uct::cuda
