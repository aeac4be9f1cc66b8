// Keeps transfers behind the application's cudaMemcpy and cudaMemset, which may return early.
//
// SYNC_MEMOPS makes them finish first. Seen on an H100 with driver 580:
//
// - As an attribute of a plain allocation, setting it waits only for that allocation's copies.
// - VMM memory refuses the attribute, and pool memory ignores it for copies within the device.
// - As a flag of the context it covers all memory. But setting it waits for every kernel, holds up
//   other threads meanwhile, and invalidates any capture in that context, whatever its mode.
//
// So pool and VMM memory gets the flag only when it cannot do without. Until then a transfer
// follows what is in the default streams, which is where such a copy would be.
#pragma once

#include "uct/cuda/base/driver.h"

#include <map>
#include <memory>
#include <mutex>

namespace weft::uct::cuda {

class Memops {
public:
    /// As Device::synchronize_memops.
    void synchronize(const Allocation& allocation, Exposure exposure);

private:
    class Event;

    void synchronize_context(const GpuContext& context, Exposure exposure);
    bool follow_default_streams(const GpuContext& context);

    std::mutex mutex_;
    /// By context: the end of default-stream work that a transfer has given up waiting for.
    std::map<std::uint64_t, std::shared_ptr<const Event>> overdue_;
};

} // namespace weft::uct::cuda
