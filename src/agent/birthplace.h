// Tells the process that made an agent from a forked child of it.
#pragma once

#include <pthread.h>

#include <atomic>

namespace weft::agent::detail {

/// A child has none of the agent's threads, finds locks held that nobody will release, and shares
/// every descriptor with its parent. So it neither uses nor frees an agent that it has inherited.
class Birthplace {
public:
    Birthplace()
    {
        static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { ++forks_; }); });
    }

    bool is_inherited() const { return born_after_ != forks_.load(std::memory_order_relaxed); }

private:
    static inline constinit std::atomic<unsigned> forks_ = 0;
    const unsigned born_after_ = forks_;
};

} // namespace weft::agent::detail
