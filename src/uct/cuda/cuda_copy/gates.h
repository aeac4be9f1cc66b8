// Stream order: gates at which the application's streams wait for the host.
//
// While a stream waits, the context's other streams cannot be relied on. They share eight hardware
// queues with it, and cudaFree or the first launch of any kernel holds them all up until it goes
// on, inside the driver's calls. So while any gate is ahead, the queues give their copies to
// weft_serve, which takes no such call: to one in an open gate's own stream, or else to a standby
// that a thread launches, and from which a gate that opens can still take them.
#pragma once

#include "uct/cuda/cuda_copy/server.h"

#include <shared_mutex>

namespace weft::uct::cuda {

/// The gates of one context. Any thread may call it, and it lives as long as the process.
class Gates {
public:
    /// Null until a stream of the context has been prepared.
    static Gates* in(const GpuContext& context);

    /// Whether a stream waits at one, or may come to.
    virtual bool are_ahead() const = 0;
    /// If none is ahead, it keeps that so, and its holder may give work to the driver. Otherwise it
    /// owns no lock.
    virtual std::shared_lock<std::shared_mutex> hold_off() = 0;
    /// A kernel of the context must be able to do the copies.
    virtual std::shared_ptr<const ServedBatch> take(std::span<const Copy> copies) = 0;
    /// Starts the batches that have been taken, and notes those that have finished or failed.
    /// Calling it is all that they need, whatever the gates' own threads are doing.
    virtual void advance() = 0;

protected:
    ~Gates() = default;
};

GpuContext prepare_stream(void* stream);
StreamGate* make_gate(void* stream);

} // namespace weft::uct::cuda
