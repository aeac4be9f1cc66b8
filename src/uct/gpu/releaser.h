// Closes imports and unpins host memory, away from the threads that move data.
//
// A driver makes those calls wait for the application's kernels, and a kernel may be waiting for a
// message. So they run on threads of their own, which hold no lock of the library's meanwhile.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/os/clock.h"
#include "uct/api/device.h"

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::uct::gpu {

/// Any thread may call it.
class Releaser : NonMovable {
public:
    /// Waits until all has been released.
    ~Releaser();

    /// Drops this reference to `resource` when the context is next idle.
    void release(Device& device, const GpuContext& context,
                 std::shared_ptr<const void> resource) noexcept;

    /// Waits until the context has nothing left to release, but no longer than `timeout`.
    void wait_for(const GpuContext& context, Clock::duration timeout);

private:
    /// Each context has a thread while it has work, so that one GPU's kernel delays no other's.
    struct ReleaseQueue {
        GpuContext context;
        std::vector<std::shared_ptr<const void>> resources = {};
        std::thread thread = {};
        bool is_done = false;
    };

    ReleaseQueue* find(const GpuContext& context);
    ReleaseQueue& start(Device& device, const GpuContext& context);
    void drain(Device& device, ReleaseQueue& queue);

    std::mutex mutex_;
    std::condition_variable done_;
    std::list<ReleaseQueue> queues_;
};

} // namespace weft::uct::gpu
