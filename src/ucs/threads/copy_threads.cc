#include "ucs/threads/copy_threads.h"

#include "ucs/os/spin.h"

#include <algorithm>

namespace weft {
namespace {

/// The next chunk usually comes sooner than a sleeping thread could be woken for it.
constexpr std::chrono::microseconds patience{100};

} // namespace

bool CopyThreads::call(std::size_t bytes) noexcept
{
    offered_ = source_.pool->offer(source_.setting);
    const std::size_t wanted = std::min<std::size_t>(offered_, bytes / bytes_for_each);
    try {
        for (unsigned i = 0; i < wanted; ++i) {
            if (!tasks_[i]) {
                tasks_[i] = std::make_unique<ThreadPool::Task>(*source_.pool, i,
                                                               [this, i] { return step(i); });
            }
            if ((working_ >> i & 1) == 0) {
                working_ |= 1U << i;
                tasks_[i]->wake();
            }
        }
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): fewer will do
    }
    return wanted != 0;
}

bool CopyThreads::step(unsigned thread)
{
    const Clock::time_point limit = Clock::now() + patience;
    for (Backoff backoff; thread < offered_; backoff.pause()) {
        if (copy_chunk_(thread)) {
            ++chunks_;
            return true;
        }
        if (Clock::now() >= limit) {
            break;
        }
    }
    working_ &= ~(1U << thread);
    return false;
}

} // namespace weft
