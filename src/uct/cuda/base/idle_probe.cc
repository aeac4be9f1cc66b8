#include "uct/cuda/base/idle_probe.h"

#include <chrono>
#include <thread>

namespace weft::uct::cuda {
namespace {

constexpr std::size_t stock_size = 16;
constexpr const char* empty_module = ".version 6.0\n.target sm_50\n.address_size 64\n";

/// An unload takes 10 µs in an idle context. One that took longer has waited only for the kernels
/// that it found, and others may have been launched since.
constexpr std::chrono::microseconds max_idle_unload{200};

} // namespace

void IdleProbe::prepare(const GpuContext& place)
{
    std::unique_lock held(mutex_);
    const bool is_new = stocks_.try_emplace(place.id).second;
    held.unlock();
    restock(place, is_new ? stock_size : 0);
}

void IdleProbe::await_idle(const GpuContext& place)
{
    std::size_t used = 0;
    while (CUmodule module = take(place)) {
        ++used;
        const auto start = std::chrono::steady_clock::now();
        check(driver.cuModuleUnload(module), "wait for CUDA's kernels");
        if (std::chrono::steady_clock::now() - start <= max_idle_unload) {
            break;
        }
        // The end of a kernel is when its program is likeliest to launch the next.
        std::this_thread::sleep_for(std::chrono::milliseconds(used));
    }
    restock(place, used);
}

CUmodule IdleProbe::take(const GpuContext& place)
{
    const std::lock_guard held(mutex_);
    const auto stock = stocks_.find(place.id);
    if (stock == stocks_.end() || stock->second.empty()) {
        return nullptr;
    }
    CUmodule module = stock->second.back();
    stock->second.pop_back();
    return module;
}

void IdleProbe::restock(const GpuContext& place, std::size_t count)
{
    for (; count != 0; --count) {
        CUmodule module = nullptr;
        check(driver.cuModuleLoadData(&module, empty_module), "load an empty CUDA module");
        const std::lock_guard held(mutex_);
        stocks_[place.id].push_back(module);
    }
}

} // namespace weft::uct::cuda
