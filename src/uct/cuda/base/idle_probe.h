// Waits until a context's kernels have ended, and disturbs nobody meanwhile.
//
// Seen on an H100 with driver 580: closing an import, unpinning and loading a module wait for every
// kernel, and all other threads' launches and copies wait behind them. Synchronising the context
// invalidates a capture. Only unloading a module waits and does neither, so each context gets a
// pool of empty modules to unload.
#pragma once

#include "uct/cuda/base/driver.h"

#include <map>
#include <mutex>
#include <vector>

namespace weft::uct::cuda {

/// `context` must be current in each call.
class IdleProbe {
public:
    /// Fills the pool, if the context has never had one. It waits for kernels, and holds up others.
    void prepare(const GpuContext& context);

    /// Returns at once if the context has not been prepared. It gives up on a context that gets new
    /// work during each wait, since memory must go back to its owner even so.
    void await_idle(const GpuContext& context);

private:
    CUmodule take(const GpuContext& context);
    void refill(const GpuContext& context, std::size_t count);

    std::mutex mutex_;
    std::map<std::uint64_t, std::vector<CUmodule>> pools_; ///< By context.
};

} // namespace weft::uct::cuda
