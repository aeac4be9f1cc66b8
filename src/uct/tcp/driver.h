// What a context's TCP transports share: devices, settings, and sockets that are closing.
#pragma once

#include "ucs/os/exit.h"
#include "uct/cm/ip_devices.h"
#include "uct/tcp/keepalive.h"

#include <list>
#include <optional>

namespace weft::uct::tcp {

class TcpDriver final : public Driver {
public:
    struct PortRange {
        unsigned first;
        unsigned last;
    };

    explicit TcpDriver(const Environment& environment);
    /// Waits until closing sockets have delivered what they hold.
    ~TcpDriver() override;

    OpenTransport open(const Host& host) override;

    Service& service() const { return service_; }
    Keepalive& keepalive() { return keepalive_; }

    /// Closes a socket once its peer has all that was written but the last `expendable` bytes.
    void retire(Fd socket, bool local, std::size_t expendable);

private:
    struct Closing {
        Fd socket;
        bool local = false;
        std::size_t expendable = 0;
        std::optional<Keepalive::Monitor> monitor;
    };

    std::vector<Fd> open_listeners() const;
    /// Returns whether any is left.
    bool close_finished();
    ExitDelay::Delivery check_delivery();

    Service& service_;
    IpDevices devices_;
    PortRange ports_;
    Keepalive keepalive_;
    std::list<Closing> closing_; ///< Guarded by the service's lock.
    Service::Timer timer_;
    ExitDelay exit_delay_{[this] { return check_delivery(); }};
};

} // namespace weft::uct::tcp
