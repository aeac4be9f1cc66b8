// Copies with an end in another of this process's contexts, to which the queue's has no access.
//
// A kernel that touched such memory would ruin the application's context, and cuMemcpyAsync finds
// none that is VMM memory. Peer access stays as the application has set it: its own call to enable
// it would fail if Weft had done so.
#pragma once

#include "uct/cuda/base/driver.h"

#include <vector>

namespace weft::uct::cuda {

/// Starts the copies that have such an end, and returns the rest, which it may store in `others`.
/// `context` must be current.
std::span<const Copy> start_peer_copies(const GpuContext& context, std::span<const Copy> copies,
                                        CUstream stream, std::vector<Copy>& others);

} // namespace weft::uct::cuda
