// A socket that carries a link or one of its streams.
#pragma once

#include "ucs/os/tls_socket.h"
#include "uct/tcp/driver.h"

namespace weft::uct::tcp {

/// It is tuned for traffic, and watched for silence if it leads to another host. Retiring or
/// destroying it takes the service's lock, so no lock of a transport may be held.
class DataSocket : public Socket, NonMovable {
public:
    DataSocket(TcpDriver& driver, Socket connected);

    /// Whether its peer is on this host.
    bool is_local() const { return is_local_; }
    bool has_timed_out() const { return monitor_ && monitor_->has_timed_out(); }

    /// Leaves it to the driver, as TcpDriver::retire.
    void retire(TcpDriver& driver, std::size_t expendable);

private:
    bool is_local_;
    std::optional<Keepalive::Monitor> monitor_;
};

} // namespace weft::uct::tcp
