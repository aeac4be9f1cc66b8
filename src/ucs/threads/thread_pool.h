// The threads that move bytes beside the workers, of which a process has one pool.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/containers/list.h"
#include "ucs/os/birthplace.h"
#include "ucs/threads/spare_cores.h"

#include <array>
#include <functional>
#include <memory>
#include <mutex>

namespace weft {

/// A thread starts when it is first asked for, sleeps while it has no task to run, and ends with
/// the pool. Each task keeps to one thread, and a user of n threads takes the first n. So however
/// many users there are, no more threads run than each of them was offered.
///
/// A task runs no callback of the application's, and never takes a service's lock.
class ThreadPool : NonMovable {
    class Thread;

public:
    static constexpr unsigned max_threads = 16;
    static constexpr unsigned max_auto_threads = 8;

    class Task : public Hook<Task>, NonMovable {
    public:
        /// `run` does a short step and never throws. If it returns true, it runs again in its turn.
        /// The pool must have offered a thread.
        Task(ThreadPool& pool, unsigned thread, std::function<bool()> run);
        ~Task() { stop(); }

        /// It waits for no task, so any thread may call it under any lock.
        void wake();
        /// Has it woken whenever the socket becomes readable or writable, until it is stopped.
        void watch(int socket);
        /// For good. It waits for a step that is under way.
        void stop();

    private:
        friend Thread;

        Thread& thread_;
        std::function<bool()> run_;
        std::uint64_t id_ = 0; ///< 0 once it is stopped.
        int socket_ = -1;
    };

    /// A forked child gets one of its own.
    static std::shared_ptr<ThreadPool> of_process();

    ThreadPool();
    ~ThreadPool();

    // `setting` is a number of threads, or number_auto. Any thread may call these.

    /// How many to use now, all of which have been started. It is cheap enough for each transfer.
    unsigned offer(std::uint64_t setting) noexcept;
    /// The most that offer() could give, with this affinity mask and this quota.
    unsigned ceiling(std::uint64_t setting) noexcept;
    /// That and why, for people. Fewer than `least` are of no use.
    std::string describe(std::uint64_t setting, unsigned least = 1);

private:
    void refresh() noexcept;
    void start_threads(unsigned count) noexcept;

    Birthplace birthplace_;
    std::atomic<Clock::time_point> next_look_{};
    std::atomic<unsigned> spare_ = 0;
    std::atomic<unsigned> ceiling_ = 0;
    std::atomic<unsigned> started_ = 0;

    std::mutex mutex_; ///< Guards what follows, but a thread that has started stays as it is.
    SpareCores cores_;
    cpu_set_t mask_{};
    Clock::time_point next_start_; ///< After a failure.
    std::array<std::unique_ptr<Thread>, max_threads> threads_;
};

} // namespace weft
