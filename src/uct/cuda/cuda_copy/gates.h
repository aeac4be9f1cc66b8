// Stream order: gates at which the application's streams wait for the host.
//
// While a stream waits, the context's other streams cannot be relied on. They share eight hardware
// queues with it, and cudaFree or the first launch of any kernel holds them all up until it goes
// on. So a gate has weft_serve in that very stream, and the queues give their copies to an open
// gate. That takes no call to the driver, which might block for the same reasons.
#pragma once

#include "uct/api/device.h"

#include <atomic>
#include <memory>
#include <vector>

namespace weft::uct::cuda {

/// Copies that a gate has taken.
struct GateBatch {
    std::vector<Copy> copies;
    std::size_t next = 0;                        ///< The first that is not wholly in a command.
    std::atomic<Status> status = UCS_INPROGRESS; ///< Anything else once nothing is under way.
};

/// The gates of one context. Any thread may call it, and it lives as long as the process.
class Gates {
public:
    /// Null until a stream of the context has been prepared.
    static Gates* in(const GpuContext& context);

    /// Whether a stream waits at one, or may come to.
    virtual bool are_ahead() const = 0;
    virtual bool is_any_open() const = 0;
    /// Null unless one is open. A kernel of the context must be able to do the copies.
    virtual std::shared_ptr<const GateBatch> take(std::span<const Copy> copies) = 0;
    /// Starts the batches that have been taken, and notes those that have finished.
    virtual void advance() = 0;

protected:
    ~Gates() = default;
};

GpuContext prepare_stream(void* stream);
StreamGate* make_gate(void* stream);

} // namespace weft::uct::cuda
