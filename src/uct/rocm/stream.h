// Owned streams and events, of the thread's current GPU.
#pragma once

#include "uct/rocm/runtime.h"

#include <memory>

namespace weft::uct::rocm {

/// Destroying fails only after a fault, which has already been reported.
struct Destroy {
    void operator()(hipStream_t stream) const;
    void operator()(hipEvent_t event) const;
};

using Stream = std::unique_ptr<ihipStream_t, Destroy>;
using Event = std::unique_ptr<ihipEvent_t, Destroy>;

/// Streams of one priority share four hardware queues, in which one stream's kernel holds up the
/// others. So Weft's keep away from the normal priority, which the application's have.
enum class Priority : std::uint8_t { lowest, highest };

Stream create_stream(unsigned flags, Priority priority);
Event create_event();
void record(const Event& event, const Stream& stream);

/// These throw if the GPU has failed. The thread's capture mode must be relaxed.
bool has_completed(const Event& event);
bool is_idle(const Stream& stream);

/// Waits for what the GPU's null stream has been given so far. Nothing tells a fill from a kernel
/// that waits for a message, so it gives up, with a warning, on work that does not end.
void synchronize_memops(const Allocation& allocation, Exposure exposure);

/// Copies on a private stream.
DeviceQueue* open_queue(const GpuContext& context);

} // namespace weft::uct::rocm
