// Copies that the driver does, one call each.
#pragma once

#include "uct/cuda/base/driver.h"

#include <vector>

namespace weft::uct::cuda {

/// One to or from the host stays on a copy engine, however short it is.
void start_copy(const Copy& copy, CUstream stream);

/// Starts the copies that have an end in another of this process's contexts, to which `context`
/// has no access. Returns the rest, which it may store in `others`. `context` must be current.
std::span<const Copy> start_peer_copies(const GpuContext& context, std::span<const Copy> copies,
                                        CUstream stream, std::vector<Copy>& others);

/// Whether there is no such copy, so that a kernel can do them all.
bool kernel_reaches(const GpuContext& context, std::span<const Copy> copies);

} // namespace weft::uct::cuda
