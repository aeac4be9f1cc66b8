#include "ucs/os/service.h"

#include "ucs/base/text.h"
#include "ucs/os/log.h"
#include "ucs/os/signals.h"

#include <pthread.h>
#include <sys/timerfd.h>

#include <array>
#include <cstring>
#include <system_error>

namespace weft {
namespace {

constexpr std::uint64_t alarm_label = 0;
using EventBatch = std::array<epoll_event, 32>;

/// Calls a copy, since the handler may destroy the original.
void call(const Service::Handler& handler)
{
    try {
        Service::Handler{handler}();
    } catch (const std::exception& error) {
        log::error("%s", error.what());
    }
}

} // namespace

Service::Watch::Watch(Service& service, int fd, std::uint32_t events, Handler handler)
    : service_(service), fd_(fd)
{
    const Lock held = service.lock();
    label_ = ++service.last_label_;
    const auto entry = service.handlers_.emplace(label_, std::move(handler)).first;
    try {
        service.epoll_.add(fd, events, label_);
    } catch (...) {
        service.handlers_.erase(entry);
        throw;
    }
}

Service::Watch::~Watch()
{
    const Lock held = service_.lock();
    service_.epoll_.remove(fd_);
    service_.handlers_.erase(label_);
}

void Service::Watch::change(std::uint32_t events) const
{
    service_.epoll_.change(fd_, events, label_);
}

Service::Timer::Timer(Service& service, Handler handler, Thread thread)
    : service_(service), handler_(std::move(handler)), thread_(thread)
{
    Schedule one{{{}, this}};
    spare_ = one.extract(one.begin());
}

void Service::Timer::start(Clock::duration delay)
{
    const TimersLock held(service_.timers_mutex_);
    schedule(delay);
    if (entry_->first < service_.alarm_time_) {
        service_.set_alarm(entry_->first);
    }
}

void Service::Timer::postpone(Clock::duration delay)
{
    const TimersLock held(service_.timers_mutex_);
    if (spare_.empty()) {
        schedule(delay);
        service_.set_alarm(service_.timers_.begin()->first);
    }
}

void Service::Timer::schedule(Clock::duration delay)
{
    unschedule();
    const Clock::time_point now = Clock::now();
    spare_.key() = now + std::min(delay, Clock::time_point::max() - now);
    entry_ = service_.timers_.insert(std::move(spare_));
}

void Service::Timer::fire()
{
    TimersLock held(service_.timers_mutex_);
    service_.fire(*this, held);
}

/// The wait comes first, because a running chore may start its timer again.
void Service::Timer::stop()
{
    const Lock no_handler_runs = thread_ == Thread::service ? service_.lock() : Lock();
    TimersLock held(service_.timers_mutex_);
    service_.chore_done_.wait(held, [this] { return service_.running_chore_ != this; });
    unlink();
    unschedule();
}

void Service::Timer::unschedule()
{
    if (spare_.empty()) {
        spare_ = service_.timers_.extract(entry_);
    }
}

Service::Service()
    : alarm_(Fd::or_throw(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
                          "create a timer"))
{
    epoll_.add(alarm_.get(), EPOLLIN, alarm_label);
    try {
        const SignalsBlocked blocked;
        thread_ = std::thread([this] { run(); });
    } catch (const std::system_error& error) {
        throw Error(UCS_ERR_NO_RESOURCE,
                    format("cannot start the service thread: %s; see 'ulimit -u'", error.what()));
    }
}

Service::~Service()
{
    {
        const Lock held = lock();
        const TimersLock timers_held(timers_mutex_);
        stopping_ = true;
        set_alarm(Clock::now());
    }
    thread_.join();
    if (chore_thread_) {
        chore_due_.notify_one();
        pthread_join(*chore_thread_, nullptr);
    }
}

void Service::assist()
{
    const Lock held = try_lock();
    if (!held) {
        std::this_thread::yield(); // The holder may be waiting for this very core.
        return;
    }
    EventBatch events;
    dispatch(epoll_.wait(events, 0));
}

void Service::run()
{
    pthread_setname_np(pthread_self(), "weft-service");
    for (EventBatch events;;) {
        const auto ready = epoll_.wait(events, -1);
        const Lock held = lock();
        if (stopping_) {
            return;
        }
        dispatch(ready);
    }
}

void Service::dispatch(std::span<const epoll_event> events)
{
    for (const epoll_event& event : events) {
        const std::uint64_t label = event.data.u64;
        if (label == alarm_label) {
            run_due_timers();
        } else if (const auto entry = handlers_.find(label); entry != handlers_.end()) {
            call(entry->second);
        }
    }
}

void Service::run_due_timers()
{
    TimersLock held(timers_mutex_);
    const Clock::time_point now = Clock::now();
    alarm_time_ = now; // Timers that restart need not set the alarm: that follows.
    while (!timers_.empty() && timers_.begin()->first <= now) {
        fire(*timers_.begin()->second, held);
    }
    set_alarm(timers_.empty() ? Clock::time_point::max() : timers_.begin()->first);
}

/// Under the service's lock too.
void Service::fire(Timer& timer, TimersLock& held)
{
    timer.unschedule();
    if (timer.thread_ == Thread::service) {
        held.unlock();
        call(timer.handler_);
        held.lock();
    } else if (chore_thread_ || start_chore_thread()) {
        due_chores_.include(timer);
        held.unlock(); // The woken thread may take this core at once, and needs the lock.
        chore_due_.notify_one();
        held.lock();
    } else {
        run_chore(timer, held); // A late handshake is better than a transfer that never ends.
    }
}

void Service::set_alarm(Clock::time_point when)
{
    alarm_time_ = when;
    const std::chrono::nanoseconds::rep nanoseconds = when.time_since_epoch().count();
    itimerspec alarm{};
    if (when != Clock::time_point::max()) {
        alarm.it_value = {nanoseconds / std::nano::den, nanoseconds % std::nano::den};
    }
    timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &alarm, nullptr);
}

/// Unlike std::thread, pthread_create needs no exception to fail, and so no memory.
bool Service::start_chore_thread()
{
    const auto body = [](void* service) -> void* {
        static_cast<Service*>(service)->run_chores();
        return nullptr;
    };
    const SignalsBlocked blocked;
    pthread_t thread{};
    if (const int error = pthread_create(&thread, nullptr, body, this); error == 0) {
        chore_thread_ = thread;
    } else if (!std::exchange(has_warned_, true)) {
        log::warn("cannot start a thread for background copies, so they may delay handshakes: %s; "
                  "see 'ulimit -u'",
                  std::strerror(error));
    }
    return chore_thread_.has_value();
}

void Service::run_chores()
{
    pthread_setname_np(pthread_self(), "weft-chores");
    for (TimersLock held(timers_mutex_); !stopping_;) {
        if (Timer* timer = due_chores_.pop_front()) {
            run_chore(*timer, held);
        } else {
            chore_due_.wait(held);
        }
    }
}

void Service::run_chore(Timer& timer, TimersLock& held)
{
    running_chore_ = &timer;
    held.unlock();
    call(timer.handler_);
    held.lock();
    running_chore_ = nullptr;
    chore_done_.notify_all();
}

Ticker::Ticker(Service& service, std::function<bool()> work, Service::Thread thread)
    : work_(std::move(work)), timer_(
                                  service, [this] { tick(); }, thread)
{}

void Ticker::tick()
{
    const bool was_wanted = state_.exchange(State::coasting) == State::wanted;
    State idle = State::coasting;
    if (work_() || was_wanted || !state_.compare_exchange_strong(idle, State::stopped)) {
        timer_.start(period);
    }
}

} // namespace weft
