#include "uct/gpu/kit/marked_queue.h"

#include "ucs/os/spin.h"

#include <algorithm>

namespace weft::uct::kit {

Result MarkedQueue::submit(std::span<const Copy> copies)
{
    const Result result = guarded([&] {
        for (Backoff backoff; submitted_ - finished_ == max_marks; backoff.pause()) {
            advance();
        }
        start(copies, submitted_ % max_marks);
    });
    ++submitted_;
    return settled(result);
}

Result MarkedQueue::poll(std::uint64_t& finished)
{
    const Result result = settled(guarded([this] { advance(); }));
    finished = std::max(finished, finished_);
    return result;
}

void MarkedQueue::destroy()
{
    drain();
    delete this;
}

void MarkedQueue::advance()
{
    while (!is_idle() && has_completed(finished_ % max_marks)) {
        ++finished_;
    }
}

/// After a failure no mark can be trusted to follow what was started, so it waits here instead.
Result MarkedQueue::settled(Result result)
{
    if (result.status != UCS_OK) {
        drain();
        finished_ = submitted_;
    }
    return result;
}

} // namespace weft::uct::kit
