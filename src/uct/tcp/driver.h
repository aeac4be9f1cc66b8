// What a context's TCP transports share: devices, settings, and sockets that are closing.
#pragma once

#include "ucs/os/exit.h"
#include "ucs/threads/thread_pool.h"
#include "uct/cm/ip_devices.h"
#include "uct/tcp/keepalive.h"

#include <list>
#include <optional>

namespace weft::uct::tcp {

extern const Component component;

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
    MemoryDomain& memory() const { return memory_; }
    const IpDevices& devices() const { return devices_; }
    bool encrypts() const { return encrypts_; }

    /// UCX_TCP_STREAMS, with 1 as 0.
    std::uint64_t streams() const { return streams_; }
    ThreadPool& pool() const { return *pool_; }
    /// How many streams may be busy now.
    unsigned offer_stream_threads() const { return pool_->offer(streams_); }
    /// How many to open, each with its thread, for when more cores are free.
    unsigned start_stream_threads() const { return pool_->offer(pool_->ceiling(streams_)); }

    /// Closes a socket once its peer has all that was written but the last `expendable` bytes.
    /// `is_hopeless`: its peer's host has gone silent.
    void retire(Fd socket, bool local, bool is_hopeless, std::size_t expendable);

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
    MemoryDomain& memory_;
    bool encrypts_;
    std::uint64_t streams_;
    std::shared_ptr<ThreadPool> pool_ = ThreadPool::of_process();
    IpDevices devices_;
    PortRange ports_;
    Keepalive keepalive_;
    std::list<Closing> closing_; ///< Guarded by the service's lock.
    Service::Timer timer_;
    ExitDelay exit_delay_{[this] { return check_delivery(); }};
};

} // namespace weft::uct::tcp
