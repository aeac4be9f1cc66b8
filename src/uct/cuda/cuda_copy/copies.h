// Copies that the driver does.
#pragma once

#include "uct/cuda/base/driver.h"

#include <vector>

namespace weft::uct::cuda {

/// In the current context. At the highest priority, its kernels go ahead of the application's
/// blocks.
CUstream create_urgent_stream();

/// One to or from the host stays on a copy engine, however short it is.
void start_copy(const Copy& copy, CUstream stream);

/// In one call, if the driver has that. Beside a kernel that fills the SMs, 256 short copies from
/// the host then take 5 ms instead of 150 (H200). It may need a turn on the compute engine.
void start_batch(std::span<const Copy> copies, CUstream stream);

/// Starts the copies that have an end in another of this process's contexts, to which `context`
/// has no access. Returns the rest, which it may store in `others`. `context` must be current.
std::span<const Copy> start_peer_copies(const GpuContext& context, std::span<const Copy> copies,
                                        CUstream stream, std::vector<Copy>& others);

/// Whether there is no such copy, so that a kernel can do them all.
bool kernel_reaches(const GpuContext& context, std::span<const Copy> copies);

} // namespace weft::uct::cuda
