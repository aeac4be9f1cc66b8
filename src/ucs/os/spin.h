// Waiting for another core without sleeping.
#pragma once

#include "ucs/base/non_movable.h"

#include <atomic>
#include <chrono>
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

/// Orders earlier loads before later ones.
inline void load_fence()
{
#if defined(__SANITIZE_THREAD__)
    full_fence();
#else
    std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

/// One turn of a wait. It spins at first, and then yields in case the other party needs this core.
class Backoff {
public:
    bool is_long() const { return turns_ >= 128; }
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

    /// For a wait on another process, or on a thread that may have a lower priority.
    void pause_or_sleep(std::chrono::microseconds nap = std::chrono::milliseconds(1))
    {
        is_long() ? std::this_thread::sleep_for(nap) : pause();
    }

private:
    unsigned turns_ = 0;
};

/// For a lock that another thread rarely wants. It takes half the atomic instructions of a mutex.
class SpinLock : NonMovable {
public:
    bool try_lock() { return !is_held_.exchange(true, std::memory_order_acquire); }
    void unlock() { is_held_.store(false, std::memory_order_release); }
    void lock()
    {
        for (Backoff backoff; !try_lock();) {
            backoff.pause_or_sleep(std::chrono::microseconds(20));
        }
    }

private:
    std::atomic<bool> is_held_ = false;
};

/// A spin lock that its holder may take again, as callbacks do.
class RecursiveSpinLock : NonMovable {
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

    /// For a thread that would only poll, and so would take the lock again and again. It never
    /// overtakes one that waits in lock(), and gives up after some microseconds.
    bool try_lock_to_poll()
    {
        const void* self = __builtin_thread_pointer();
        return (is_unwanted() && try_take(self)) || stand_back_and_try(self);
    }

private:
    bool is_unwanted() const
    {
        return owner_.load(std::memory_order_relaxed) == nullptr &&
               waiters_.load(std::memory_order_relaxed) == 0;
    }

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
        served_.store(served_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }

    /// Even a load takes the lock's cache line from its holder, so a poller backs off before it
    /// retries.
    [[gnu::noinline]] bool stand_back_and_try(const void* self)
    {
        if (owner_.load(std::memory_order_relaxed) == self) {
            ++depth_;
            return true;
        }
        const unsigned served = served_.load(std::memory_order_relaxed);
        for (Backoff backoff; !backoff.is_long();) {
            backoff.pause();
        }
        if (is_unwanted() && try_take(self)) {
            return true;
        }
        if (waiters_.load(std::memory_order_relaxed) != 0 &&
            served_.load(std::memory_order_relaxed) - served > 1) {
            wait_and_take(self); // Waiters keep coming, and would starve a mere poller.
            return true;
        }
        std::this_thread::yield();
        return false;
    }

    std::atomic<const void*> owner_ = nullptr;
    std::atomic<unsigned> waiters_ = 0;
    std::atomic<unsigned> served_ = 0; ///< How many have had the lock after waiting.
    unsigned depth_ = 0;
};

} // namespace weft
