// hipMemset, and hipMemcpy within a GPU, may return while they are still on the null stream.
//
// HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS is no help: a copy heeds it only if both ends have it, and it
// makes a fill return early even more often. So each use of device memory waits for that stream.
#pragma once

#include "uct/rocm/stream.h"

#include <map>
#include <mutex>

namespace weft::uct::rocm {

/// Any thread may call it.
class NullStreams {
public:
    /// Waits for what the GPU's null stream has been given so far. Nothing tells a fill from a
    /// kernel that waits for a message, so it gives up, with a warning, on work that does not end.
    void await(const GpuContext& context);

private:
    struct Follower {
        /// A blocking stream waits for the null stream alone, whereas that waits for all of them.
        Stream stream;
        Event unrecorded;
        Event overdue; ///< Until it has passed, the null stream is still in the work given up on.
    };

    /// Empty if the null stream is idle, or if there is no point in waiting for it.
    Event mark(const GpuContext& context);
    void give_up(const GpuContext& context, Event mark);

    std::mutex mutex_;
    std::map<std::uint64_t, Follower> followers_;
    bool has_warned_ = false;
};

} // namespace weft::uct::rocm
