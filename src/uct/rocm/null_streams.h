// hipMemset, and hipMemcpy within a GPU, may return while they are still on the null stream.
//
// HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS is no help: a copy heeds it only if both ends have it, and it
// makes a fill return early even more often. So each use of device memory waits for that stream.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::rocm {

/// Waits for what the GPU's null stream has been given so far. Nothing tells a fill from a kernel
/// that waits for a message, so it gives up, with a warning, on work that does not end.
void synchronize_memops(const Allocation& allocation, Exposure exposure);

} // namespace weft::uct::rocm
