// A kernel that does a whole list of copies, for the price of one launch.
#pragma once

#include "uct/cuda/base/driver.h"

namespace weft::uct::cuda {

/// One block of threads does each entry, so longer copies are cut into pieces of this size.
constexpr std::size_t gather_piece = 32 * kib;

/// The context must be current. The first call for it waits for its kernels, holds up other
/// threads, and logs the reason if the kernel cannot run there. The kernel is never unloaded,
/// because that too would wait for the application's kernels.
void load_gather_kernel(const GpuContext& context);

/// Null until it has been loaded there.
CUfunction gather_kernel_in(const GpuContext& context);

/// `list` is in pinned memory, and is read when the kernel runs.
void launch_gather(CUfunction kernel, std::span<const Copy> list, CUstream stream);

} // namespace weft::uct::cuda
