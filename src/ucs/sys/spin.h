// Waiting for another core without sleeping.
#pragma once

#include "ucs/base/pinned.h"

#include <atomic>
#include <thread>

namespace weft {

/// Orders earlier stores before later loads. GCC's ThreadSanitizer refuses a plain fence.
inline void full_fence()
{
#if defined(__SANITIZE_THREAD__)
    std::atomic<int> unshared;
    unshared.fetch_add(1);
#else
    std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

/// One turn of a wait. It spins at first, and then yields in case the other party needs this core.
class Backoff {
public:
    void pause()
    {
        if (is_long()) {
            std::this_thread::yield();
            return;
        }
        ++turns_;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        asm volatile("yield");
#endif
    }

    bool is_long() const
    {
        return turns_ >= 128;
    }

private:
    unsigned turns_ = 0;
};

/// A spin lock that its holder may take again, as callbacks do.
class RecursiveSpinLock : Pinned {
public:
    void lock()
    {
        const void* self = __builtin_thread_pointer();
        if (owner_.load(std::memory_order_relaxed) == self) {
            ++depth_;
        } else if (!try_take(self)) [[unlikely]] {
            wait_and_take(self);
        }
    }

    void unlock()
    {
        if (depth_ != 0) {
            --depth_;
        } else {
            owner_.store(nullptr, std::memory_order_release);
        }
    }

    /// A thread that polls calls this before it locks, or it would starve those with work to do.
    void give_way() const
    {
        for (Backoff backoff; waiters_.load(std::memory_order_relaxed) != 0; backoff.pause()) {
            if (backoff.is_long()) {
                backoff.pause();
                return;
            }
        }
    }

private:
    bool try_take(const void* self)
    {
        const void* nobody = nullptr;
        return owner_.compare_exchange_strong(nobody, self, std::memory_order_acquire);
    }

    [[gnu::noinline]] void wait_and_take(const void* self)
    {
        ++waiters_;
        Backoff backoff;
        while (owner_.load(std::memory_order_relaxed) != nullptr || !try_take(self)) {
            backoff.pause();
        }
        --waiters_;
    }

    std::atomic<const void*> owner_ = nullptr;
    std::atomic<unsigned> waiters_ = 0;
    unsigned depth_ = 0;
};

} // namespace weft
