// A kernel that does a whole list of copies, for the price of one launch.
#pragma once

#include "uct/cuda/base/driver.h"

#include <map>
#include <mutex>

namespace weft::uct::cuda {

/// One block of threads does each entry, so longer copies are cut into pieces of this size.
constexpr std::size_t gather_piece = 32 * kib;

/// The kernel in each context that has been prepared. It goes when its context does, because
/// unloading it would wait for the application's kernels.
class GatherKernels {
public:
    /// `context` must be current. The first call waits for its kernels, and holds up other threads.
    /// If the kernel cannot run there, the reason is logged.
    void prepare(const GpuContext& context);

    /// Null until it has been loaded there.
    CUfunction in(const GpuContext& context);

private:
    std::mutex mutex_;
    std::map<std::uint64_t, CUfunction> by_context_;
};

/// `list` is in pinned memory, and is read when the kernel runs.
void launch_gather(CUfunction kernel, std::span<const Copy> list, CUstream stream);

} // namespace weft::uct::cuda
