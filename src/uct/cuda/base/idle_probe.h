// Waits until a context's kernels have ended, and disturbs nobody meanwhile.
//
// Seen on an H100 with driver 580: closing an import, unpinning and loading a module wait for every
// kernel, and all other threads' launches and copies wait behind them. Synchronising the context
// invalidates a capture. Only unloading a module waits and does neither, so each context gets a
// pool of empty modules to unload.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::cuda {

/// Fills the pool of a context that is current, if it has never had one. That waits for kernels,
/// and holds up other threads.
void prepare_idle_probe(const GpuContext& context);

/// Returns at once if the context has not been prepared. It gives up on a context that gets new
/// work during each wait, since memory must go back to its owner even so.
void await_idle(const GpuContext& context);

} // namespace weft::uct::cuda
