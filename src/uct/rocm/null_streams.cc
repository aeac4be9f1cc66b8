// hipMemset, and hipMemcpy within a GPU, may return while they are still on the null stream.
//
// HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS is no help: a copy heeds it only if both ends have it, and it
// makes a fill return early even more often. So each use of device memory waits for that stream.
#include "uct/rocm/stream.h"

#include "ucs/base/text.h"
#include "ucs/os/clock.h"
#include "ucs/os/spin.h"

#include <utility>

namespace weft::uct::rocm {
namespace {

constexpr std::chrono::seconds timeout(3);

struct Follower {
    /// A blocking stream waits for the null stream alone, whereas that waits for all of them.
    Stream stream;
    Event unrecorded;
    Event overdue; ///< The end of the work that a transfer has given up waiting for.
};

using Followers = kit::LockedMap<Follower>; ///< By GPU.

/// Empty if the null stream is idle, or is still in work that has been given up on.
/// The lowest priority keeps a mark that waits out of the hardware queues that Weft's copies use.
Event mark(const GpuContext& context)
{
    auto& followers = kit::singleton<Followers>();
    const std::lock_guard held(followers.mutex);
    Follower& follower = followers.entries[context.id];
    if (follower.overdue && !has_completed(follower.overdue)) {
        return {};
    }
    follower.overdue.reset();
    if (!follower.stream) {
        follower.unrecorded = create_event();
        follower.stream = create_stream(hipStreamDefault, Priority::lowest);
    }
    // Like any call, this puts the stream behind the null stream. Unlike a mark, it gives the GPU
    // nothing to do if that is idle.
    check(hip.hipStreamWaitEvent(follower.stream.get(), follower.unrecorded.get(), 0),
          "follow HIP's null stream");
    if (is_idle(follower.stream)) {
        return {};
    }
    Event end = create_event();
    record(end, follower.stream);
    return end;
}

void give_up(const GpuContext& context, Event mark)
{
    auto& followers = kit::singleton<Followers>();
    const std::lock_guard held(followers.mutex);
    followers.entries[context.id].overdue = std::move(mark);
    if (static bool has_warned = false; !std::exchange(has_warned, true)) {
        kit::log(
            UCS_LOG_LEVEL_WARN,
            format("the null stream of ROCm GPU %d has been busy for %d s, so transfers go "
                   "ahead of it, and of any hipMemset or hipMemcpy that it still holds; launch "
                   "long kernels on a stream made with hipStreamNonBlocking",
                   ordinal_of(context), static_cast<int>(timeout.count()))
                .c_str());
    }
}

} // namespace

void synchronize_memops(const Allocation& allocation, Exposure /*exposure*/)
{
    const DeviceScope scope(allocation.context);
    Event end = mark(allocation.context);
    const Clock::time_point deadline = Clock::now() + timeout;
    for (Backoff backoff; end && !has_completed(end); backoff.pause()) {
        if (Clock::now() > deadline) {
            return give_up(allocation.context, std::move(end));
        }
    }
}

} // namespace weft::uct::rocm
