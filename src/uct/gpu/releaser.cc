#include "uct/gpu/releaser.h"

#include "ucs/os/log.h"
#include "ucs/os/signals.h"

#include <utility>

namespace weft::uct::gpu {

Releaser::~Releaser()
{
    for (Backlog& backlog : backlogs_) {
        backlog.thread.join();
    }
}

void Releaser::release(Device& device, const GpuContext& place,
                       std::shared_ptr<const void> resource) noexcept
{
    try {
        const std::lock_guard held(mutex_);
        Backlog* backlog = find(place);
        (backlog != nullptr ? *backlog : start(device, place))
            .resources.push_back(std::move(resource));
    } catch (const std::exception& error) {
        log::warn("releasing GPU memory may wait for kernels, since it has no thread: %s",
                  error.what());
    }
}

void Releaser::wait_for(const GpuContext& place, Clock::duration patience)
{
    std::unique_lock held(mutex_);
    done_.wait_for(held, patience, [&] { return find(place) == nullptr; });
}

Releaser::Backlog* Releaser::find(const GpuContext& place)
{
    for (Backlog& backlog : backlogs_) {
        if (backlog.context == place && !backlog.is_done) {
            return &backlog;
        }
    }
    return nullptr;
}

Releaser::Backlog& Releaser::start(Device& device, const GpuContext& place)
{
    backlogs_.remove_if([](Backlog& backlog) {
        if (backlog.is_done) {
            backlog.thread.join();
        }
        return backlog.is_done;
    });
    std::list<Backlog> fresh;
    Backlog& backlog = fresh.emplace_back(Backlog{place});
    const SignalsBlocked blocked;
    backlog.thread = std::thread([this, &device, &backlog] { work_off(device, backlog); });
    backlogs_.splice(backlogs_.end(), fresh);
    return backlog;
}

void Releaser::work_off(Device& device, Backlog& backlog)
{
    pthread_setname_np(pthread_self(), "weft-release");
    std::unique_lock held(mutex_);
    while (!backlog.resources.empty()) {
        auto due = std::exchange(backlog.resources, {});
        held.unlock();
        device.await_idle(backlog.context);
        due.clear();
        held.lock();
    }
    backlog.is_done = true;
    done_.notify_all();
}

} // namespace weft::uct::gpu
