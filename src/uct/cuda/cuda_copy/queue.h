// Lists of copies, done by the copy engines or by the gather kernel, whichever costs less.
#pragma once

#include "uct/cuda/cuda_copy/gather.h"

namespace weft::uct::cuda {

/// Its destroy() deletes it.
DeviceQueue* open_queue(const GpuContext& context, GatherKernels& kernels);

} // namespace weft::uct::cuda
