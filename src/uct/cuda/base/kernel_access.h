// Which of this process's memory a context's kernels can touch.
#pragma once

#include "uct/cuda/base/pointer.h"

namespace weft::uct::cuda {

/// Queues reach all of it, since the driver finds a way for a copy.
void check_access(const GpuContext& context, Accessor accessor, Bytes range);

} // namespace weft::uct::cuda
