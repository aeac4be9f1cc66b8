#include "uct/ze/alarm.h"

#include "ucs/os/signals.h"

#include <sys/eventfd.h>

namespace weft::uct::ze {
namespace {

/// The driver's own wait may spin, which would cost the core that the worker's sleep is to save.
constexpr std::chrono::microseconds period{20};

} // namespace

Alarm::Alarm()
{
    const SignalsBlocked inherited;
    thread_ = std::thread([this] { run(); });
}

Alarm::~Alarm()
{
    std::unique_lock held(mutex_);
    is_ending_ = true;
    held.unlock();
    changed_.notify_one();
    thread_.join();
}

void Alarm::set(ze_event_handle_t event, int eventfd)
{
    const std::lock_guard held(mutex_);
    wake_ups_.push_back({event, eventfd});
    changed_.notify_one();
}

void Alarm::ring_due()
{
    const std::lock_guard held(mutex_);
    ring(false);
}

void Alarm::ring_all()
{
    const std::lock_guard held(mutex_);
    ring(true);
}

void Alarm::run()
{
    std::unique_lock held(mutex_);
    while (!is_ending_) {
        ring(false);
        if (wake_ups_.empty()) {
            changed_.wait(held);
        } else {
            changed_.wait_for(held, period);
        }
    }
}

void Alarm::ring(bool is_all_due)
{
    while (
        !wake_ups_.empty() &&
        (is_all_due || loader.zeEventQueryStatus(wake_ups_.front().event) != ZE_RESULT_NOT_READY)) {
        eventfd_write(wake_ups_.front().eventfd, 1);
        wake_ups_.pop_front();
    }
}

} // namespace weft::uct::ze
