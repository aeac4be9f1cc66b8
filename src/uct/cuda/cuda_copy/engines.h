// Single copies, kept on the copy engines.
//
// Processes that share a GPU take turns on its compute engine, and a change of turn costs 135 µs
// (H200, driver 580). The copy engines serve them all at once, in 7 µs for a short copy. Left to
// itself the driver uses the compute engine for up to 24 KiB from the host, and for any copy within
// a GPU, whatever the flags of cuMemcpyBatchAsync say.
#pragma once

#include "uct/cuda/base/driver.h"

namespace weft::uct::cuda {

/// Within a GPU a copy of this much takes at most 20 µs by way of the host, and 8 or 143 directly.
constexpr std::size_t max_bounce_length = 64 * kib;

bool touches_host(const Copy& copy);

/// Whether the copy is faster as two, through a bounce buffer on the host.
bool deserves_bounce(const Copy& copy);

void start_copy(const Copy& copy, CUstream stream);

} // namespace weft::uct::cuda
