// What the two ends of a stream have in common.
#pragma once

#include "uct/tcp/data_socket.h"
#include "uct/tcp/stream_wire.h"

namespace weft::uct::tcp {

static_assert(max_streams == ThreadPool::max_threads);

struct StreamSocket : NonMovable {
    StreamSocket(TcpDriver& driver, Socket connected) : socket(driver, std::move(connected))
    {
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

    DataSocket socket;
    std::unique_ptr<ThreadPool::Task> task; ///< The owner stops it before anything else.
};

} // namespace weft::uct::tcp
