// The threads of one context, which do what must happen even while the application makes no call.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/containers/list.h"
#include "ucs/os/clock.h"
#include "ucs/os/events.h"

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>

namespace weft {

/// The service thread runs handlers for descriptors and timers, each under the one recursive lock,
/// which therefore guards all that they touch. Handshakes and keepalives wait for that lock, so a
/// handler never blocks. It may be called spuriously, and may destroy its own Watch or Timer.
///
/// A handler that copies data or calls a driver is a chore. Chores run one at a time, under no
/// lock, on a second thread that starts when the first is due. A chore may start any timer, but it
/// never takes the service's lock or stops a timer, since its owner may hold that lock while it
/// waits for the chore. Neither thread runs a user's callback.
///
/// Lock order: the service's lock comes before any lock of a transport.
class Service : NonMovable {
public:
    class Timer;
    using Schedule = std::multimap<Clock::time_point, Timer*>;
    using Handler = std::function<void()>;
    using Lock = std::unique_lock<std::recursive_mutex>;
    enum class Thread { service, chores };

    /// Calls a handler while a descriptor, which must outlive the watch, has an event.
    class Watch : NonMovable {
    public:
        Watch(Service& service, int fd, std::uint32_t events, Handler handler);
        ~Watch();

        void change(std::uint32_t events) const;

    private:
        Service& service_;
        int fd_;
        std::uint64_t label_;
    };

    /// Calls a handler once after each start.
    class Timer : public Hook<Timer>, NonMovable {
    public:
        Timer(Service& service, Handler handler, Thread thread = Thread::service);
        ~Timer() { stop(); }

        /// It waits for no handler, so any thread may call it under any lock.
        void start(Clock::duration delay);
        /// As start, but only if it is running, and so that nothing wakes at its old time.
        void postpone(Clock::duration delay);
        /// Skips the delay. This is how a handler on the service thread hands work to a chore.
        void fire();
        /// Waits for its own handler, if another thread is running that.
        void stop();

    private:
        friend Service;

        void schedule(Clock::duration delay);
        void unschedule();

        Service& service_;
        Handler handler_;
        Thread thread_;
        Schedule::iterator entry_;  ///< While it is scheduled.
        Schedule::node_type spare_; ///< While it is not, so that starting cannot fail.
    };

    Service();
    ~Service();

    Lock lock() { return Lock(mutex_); }
    Lock try_lock() { return {mutex_, std::try_to_lock}; }

    /// Does the service thread's work on the calling thread. A caller that spins on a core would
    /// otherwise wait for the scheduler to give that core away.
    void assist();

private:
    using TimersLock = std::unique_lock<std::mutex>;

    void run();
    void dispatch(std::span<const epoll_event> events);
    void run_due_timers();
    void fire(Timer& timer, TimersLock& held);
    void set_alarm(Clock::time_point when);
    bool start_chore_thread();
    void run_chores();
    void run_chore(Timer& timer, TimersLock& held);

    std::recursive_mutex mutex_;
    Epoll epoll_;
    std::unordered_map<std::uint64_t, Handler> handlers_;
    std::uint64_t last_label_ = 0;
    bool stopping_ = false; ///< Set under both locks.

    std::mutex timers_mutex_; ///< Guards what follows. No handler runs under it.
    Fd alarm_;
    Clock::time_point alarm_time_ = Clock::time_point::max();
    Schedule timers_;
    List<Timer> due_chores_;
    const Timer* running_chore_ = nullptr;
    std::condition_variable chore_due_;
    std::condition_variable chore_done_;
    std::optional<pthread_t> chore_thread_;
    bool has_warned_ = false;

    std::thread thread_;
};

/// Calls `work` every millisecond, from start() until it returns false and no start() has come
/// since its previous call.
class Ticker {
public:
    Ticker(Service& service, std::function<bool()> work,
           Service::Thread thread = Service::Thread::service);

    /// It waits for no handler, and takes no lock at all unless the ticker had stopped.
    void start()
    {
        if (state_.load() != State::wanted && state_.exchange(State::wanted) == State::stopped) {
            timer_.start(period);
        }
    }

    /// For an owner that is keeping up with the work itself. A tick takes the core from a rank that
    /// is bound to it, and all that wait for that rank then wait too. For one thread at a time.
    void postpone()
    {
        if (state_.load(std::memory_order_relaxed) == State::stopped) {
            return;
        }
        if (const Clock::time_point now = Clock::now(); now >= next_postponement_) {
            next_postponement_ = now + std::chrono::microseconds(period) / 2;
            timer_.postpone(period);
        }
    }

private:
    /// `wanted`: start() has come since the last tick began. `coasting`: it has not.
    enum class State { stopped, coasting, wanted };
    static constexpr std::chrono::milliseconds period{1};

    void tick();

    std::function<bool()> work_;
    std::atomic<State> state_ = State::stopped;
    Clock::time_point next_postponement_;
    Service::Timer timer_;
};

} // namespace weft
