// What the two ends of a stream have in common.
#pragma once

#include "ucs/os/tls_socket.h"
#include "uct/tcp/driver.h"
#include "uct/tcp/stream_wire.h"

namespace weft::uct::tcp {

static_assert(max_streams == ThreadPool::max_threads);

/// Destroying it takes the service's lock, so no lock of a transport may be held.
struct StreamSocket : NonMovable {
    StreamSocket(TcpDriver& driver, Socket connected)
        : socket(std::move(connected)), is_local(tune(socket))
    {
        if (!is_local) {
            monitor.emplace(driver.keepalive(), socket.get());
        }
        if (socket.tls) {
            socket.tls->keep_buffers();
        }
    }

    /// Has a thread of the pool run `step` whenever the socket has an event.
    void serve(TcpDriver& driver, unsigned index, std::function<bool()> step)
    {
        task = std::make_unique<ThreadPool::Task>(driver.pool(), index, std::move(step));
        task->watch(socket.get());
    }

    bool has_timed_out() const { return monitor && monitor->has_timed_out(); }

    Socket socket;
    const bool is_local;
    std::optional<Keepalive::Monitor> monitor;
    std::unique_ptr<ThreadPool::Task> task; ///< The owner stops it before anything else.
};

} // namespace weft::uct::tcp
