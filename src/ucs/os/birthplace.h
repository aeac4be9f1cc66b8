#pragma once

#include "ucs/base/error.h"

#include <pthread.h>

#include <atomic>

namespace weft {

/// Tells the process that made it from a forked child. Each library that uses it counts forks for
/// itself, so the agent can include this header alone.
class Birthplace {
public:
    Birthplace() { count_forks(); }

    /// In a child, the count rises before any fork handler that is installed after this call runs.
    static void count_forks()
    {
        static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { ++forks; }); });
    }

    bool is_inherited() const { return born_after_ != forks.load(std::memory_order_relaxed); }

    void require_own() const
    {
        if (is_inherited()) {
            throw Error(UCS_ERR_INVALID_PARAM, "a forked child cannot use its parent's context or "
                                               "workers; call ucp_init in the child");
        }
    }

private:
    static constinit inline std::atomic<unsigned> forks = 0;
    unsigned born_after_ = forks;
};

} // namespace weft
