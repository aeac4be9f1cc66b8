// The service thread: what must happen even while the application makes no call.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/os/clock.h"
#include "ucs/os/events.h"

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>

namespace weft {

/// Runs handlers for descriptors and timers, each under the one recursive lock, which therefore
/// guards all that they touch. A handler never blocks and never runs a user's callback. It may be
/// called spuriously, and may destroy its own Watch or Timer.
///
/// Lock order: this lock comes before any lock of a transport.
class Service : NonMovable {
public:
    class Timer;
    using Schedule = std::multimap<Clock::time_point, Timer*>;
    using Handler = std::function<void()>;
    using Lock = std::unique_lock<std::recursive_mutex>;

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
    class Timer : NonMovable {
    public:
        Timer(Service& service, Handler handler);
        ~Timer() { stop(); }

        void start(Clock::duration delay);
        void stop();

    private:
        friend Service;

        Service& service_;
        Handler handler_;
        Schedule::iterator entry_;  ///< While it runs.
        Schedule::node_type spare_; ///< While it does not, so that starting cannot fail.
    };

    Service();
    ~Service();

    Lock lock() { return Lock(mutex_); }
    Lock try_lock() { return {mutex_, std::try_to_lock}; }

    /// Does the thread's work on the calling thread. A caller that spins on a core would
    /// otherwise wait for the scheduler to give that core away.
    void assist();

private:
    void run();
    void dispatch(std::span<const epoll_event> events);
    void run_due_timers();
    void set_alarm(Clock::time_point when);

    std::recursive_mutex mutex_;
    Epoll epoll_;
    Fd alarm_;
    Clock::time_point alarm_time_ = Clock::time_point::max();
    std::unordered_map<std::uint64_t, Handler> handlers_;
    std::uint64_t last_label_ = 0;
    Schedule timers_;
    bool stopping_ = false;
    std::thread thread_;
};

/// Has the service thread call `chore` every millisecond, from start() until the chore returns
/// false and no start() has come since its previous call.
class Ticker {
public:
    Ticker(Service& service, std::function<bool()> chore);

    /// Takes the service's lock only when the ticker had stopped.
    void start()
    {
        if (state_.load() != State::wanted && state_.exchange(State::wanted) == State::stopped) {
            timer_.start(period);
        }
    }

private:
    enum class State { stopped, coasting, wanted };
    static constexpr std::chrono::milliseconds period{1};

    void tick();

    std::function<bool()> chore_;
    std::atomic<State> state_ = State::stopped;
    Service::Timer timer_;
};

} // namespace weft
