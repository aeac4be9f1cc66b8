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

    /// Drops this reference to `resource` when the place is next idle.
    void release(Device& device, const GpuContext& place,
                 std::shared_ptr<const void> resource) noexcept;

    /// Waits for what has been given for the place, but no longer than `patience`.
    void wait_for(const GpuContext& place, Clock::duration patience);

private:
    /// Each place has a thread while it has work, so that one GPU's kernel delays no other's.
    struct Backlog {
        GpuContext context;
        std::vector<std::shared_ptr<const void>> resources = {};
        std::thread thread = {};
        bool is_done = false;
    };

    Backlog* find(const GpuContext& place);
    Backlog& start(Device& device, const GpuContext& place);
    void work_off(Device& device, Backlog& backlog);

    std::mutex mutex_;
    std::condition_variable done_;
    std::list<Backlog> backlogs_;
};

} // namespace weft::uct::gpu
