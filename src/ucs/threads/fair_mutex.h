#pragma once

#include <mutex>

namespace weft {

/// For a lock that one thread takes again as soon as it has let go, which would keep a sleeping
/// waiter out for ever. Here the waiter holds the turnstile, and so comes next.
class FairMutex {
public:
    void lock()
    {
        const std::lock_guard passing(turnstile_);
        mutex_.lock();
    }
    void unlock() { mutex_.unlock(); }

private:
    std::mutex turnstile_;
    std::mutex mutex_;
};

} // namespace weft
