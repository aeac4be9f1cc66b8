#include "uct/rocm/null_streams.h"

#include "ucs/base/text.h"
#include "ucs/os/clock.h"
#include "ucs/os/spin.h"

#include <utility>

namespace weft::uct::rocm {
namespace {

constexpr std::chrono::seconds timeout(3);

} // namespace

void NullStreams::await(const GpuContext& context)
{
    const DeviceScope scope(context);
    Event end = mark(context);
    const Clock::time_point deadline = Clock::now() + timeout;
    for (Backoff backoff; end && !has_completed(end); backoff.pause()) {
        if (Clock::now() > deadline) {
            return give_up(context, std::move(end));
        }
    }
}

// The lowest priority keeps a mark that waits out of the hardware queues that Weft's copies use.
Event NullStreams::mark(const GpuContext& context)
{
    const std::lock_guard held(mutex_);
    Follower& follower = followers_[context.id];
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

void NullStreams::give_up(const GpuContext& context, Event mark)
{
    const std::lock_guard held(mutex_);
    followers_[context.id].overdue = std::move(mark);
    if (!std::exchange(has_warned_, true)) {
        kit::log(
            UCS_LOG_LEVEL_WARN,
            format("the null stream of ROCm GPU %d has been busy for %d s, so transfers go "
                   "ahead of it, and of any hipMemset or hipMemcpy that it still holds; launch "
                   "long kernels on a stream made with hipStreamNonBlocking",
                   ordinal_of(context), static_cast<int>(timeout.count()))
                .c_str());
    }
}

} // namespace weft::uct::rocm
