#include "ucs/os/service.h"

#include "ucs/base/text.h"
#include "ucs/os/log.h"
#include "ucs/os/signals.h"

#include <pthread.h>
#include <sys/timerfd.h>

#include <array>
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

Service::Timer::Timer(Service& service, Handler handler)
    : service_(service), handler_(std::move(handler))
{
    Schedule one{{{}, this}};
    spare_ = one.extract(one.begin());
}

void Service::Timer::start(Clock::duration delay)
{
    const Lock held = service_.lock();
    stop();
    const Clock::time_point now = Clock::now();
    spare_.key() = now + std::min(delay, Clock::time_point::max() - now);
    entry_ = service_.timers_.insert(std::move(spare_));
    if (entry_->first < service_.alarm_time_) {
        service_.set_alarm(entry_->first);
    }
}

void Service::Timer::stop()
{
    const Lock held = service_.lock();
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
        stopping_ = true;
        set_alarm(Clock::now());
    }
    thread_.join();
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
    const Clock::time_point now = Clock::now();
    alarm_time_ = now; // Timers that restart need not set the alarm: that follows.
    while (!timers_.empty() && timers_.begin()->first <= now) {
        Timer& timer = *timers_.begin()->second;
        timer.stop();
        call(timer.handler_);
    }
    set_alarm(timers_.empty() ? Clock::time_point::max() : timers_.begin()->first);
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

Ticker::Ticker(Service& service, std::function<bool()> chore)
    : chore_(std::move(chore)), timer_(service, [this] { tick(); })
{}

void Ticker::tick()
{
    const bool was_wanted = state_.exchange(State::coasting) == State::wanted;
    State idle = State::coasting;
    if (chore_() || was_wanted || !state_.compare_exchange_strong(idle, State::stopped)) {
        timer_.start(period);
    }
}

} // namespace weft
