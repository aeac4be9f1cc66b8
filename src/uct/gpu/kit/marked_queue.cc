#include "uct/gpu/kit/marked_queue.h"

#include "ucs/os/spin.h"

#include <algorithm>

namespace weft::uct::kit {

Result MarkedQueue::submit(std::span<const Copy> copies)
{
    const Result result = guarded([&] { start(copies); });
    ++submitted_;
    return drain_on_failure(result);
}

Result MarkedQueue::poll(std::uint64_t& finished)
{
    const Result result = is_idle() ? Result{} : drain_on_failure(guarded([this] { advance(); }));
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
    while (!is_idle() && has_completed(completed_ % finished_at_.size())) {
        finished_ = finished_at_[completed_++ % finished_at_.size()];
    }
}

void MarkedQueue::mark(bool ends_submission)
{
    if (marked_ - completed_ == finished_at_.size()) {
        wait_for_next_mark();
    }
    record(marked_ % finished_at_.size());
    finished_at_[marked_++ % finished_at_.size()] = submitted_ + (ends_submission ? 1 : 0);
}

void MarkedQueue::wait_for_next_mark()
{
    const std::uint64_t before = completed_;
    for (Backoff backoff; completed_ == before; backoff.pause()) {
        advance();
    }
}

/// After a failure there may be no mark behind what was started, so only draining shows its end.
Result MarkedQueue::drain_on_failure(Result result)
{
    if (result.status != UCS_OK) {
        drain();
        completed_ = marked_;
        finished_ = submitted_;
    }
    return result;
}

} // namespace weft::uct::kit
