#include "uct/gpu/releaser.h"

#include "ucs/os/log.h"
#include "ucs/os/signals.h"

#include <algorithm>
#include <utility>

namespace weft::uct::gpu {

Releaser::~Releaser()
{
    for (ReleaseQueue& queue : queues_) {
        queue.thread.join();
    }
}

void Releaser::release(Device& device, const GpuContext& context,
                       std::shared_ptr<const void> resource) noexcept
{
    try {
        const std::lock_guard held(mutex_);
        ReleaseQueue* queue = find(context);
        (queue != nullptr ? *queue : start(device, context))
            .resources.push_back(std::move(resource));
    } catch (const std::exception& error) {
        log::warn("releasing GPU memory may wait for kernels, since it has no thread: %s",
                  error.what());
    }
}

void Releaser::wait_for(const GpuContext& context, Clock::duration timeout)
{
    std::unique_lock held(mutex_);
    done_.wait_for(held, timeout, [&] { return find(context) == nullptr; });
}

Releaser::ReleaseQueue* Releaser::find(const GpuContext& context)
{
    const auto found = std::ranges::find_if(queues_, [&](const ReleaseQueue& queue) {
        return queue.context == context && !queue.is_done;
    });
    return found != queues_.end() ? &*found : nullptr;
}

Releaser::ReleaseQueue& Releaser::start(Device& device, const GpuContext& context)
{
    queues_.remove_if([](ReleaseQueue& queue) {
        if (queue.is_done) {
            queue.thread.join();
        }
        return queue.is_done;
    });
    std::list<ReleaseQueue> fresh;
    ReleaseQueue& queue = fresh.emplace_back(ReleaseQueue{context});
    const SignalsBlocked blocked;
    queue.thread = std::thread([this, &device, &queue] { drain(device, queue); });
    queues_.splice(queues_.end(), fresh);
    return queue;
}

void Releaser::drain(Device& device, ReleaseQueue& queue)
{
    pthread_setname_np(pthread_self(), "weft-release");
    std::unique_lock held(mutex_);
    while (!queue.resources.empty()) {
        auto due = std::exchange(queue.resources, {});
        held.unlock();
        device.await_idle(queue.context);
        due.clear();
        held.lock();
    }
    queue.is_done = true;
    done_.notify_all();
}

} // namespace weft::uct::gpu
