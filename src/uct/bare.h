// One transport with no protocol layer above it, for benchmarks and tests.
#pragma once

#include "uct/api/mover.h"

#include "uct/base/memory_domain.h"
#include "uct/catalog.h"
#include "uct/cm/transport_listener.h"

namespace weft::uct {

class Bare : NonMovable {
public:
    /// `transport` is any name that UCX_TLS takes. An empty `device` allows all. Other settings
    /// come from the environment. With `sleeps`, Transport::arm and event_fd work, beside wakeup().
    /// Throws the reason if the transport or the device is unavailable.
    Bare(const std::string& transport, const std::string& device, bool sleeps = false);
    ~Bare();

    /// For the peer's connect().
    ByteVector address() const;

    /// Each waits until the link is up, or throws. The peer's service thread answers a connect(),
    /// so one thread may call connect() on one Bare and then accept() on the other, or on the same
    /// one: that is how "self" is used. A link must be started before it delivers, and be
    /// destroyed before its Bare.
    std::unique_ptr<Link> connect(Bytes address);
    std::unique_ptr<Link> accept();

    Transport& transport() { return *transports_.front().transport; }
    Connector& connector() { return *transports_.front().connector; }
    const EventFd& wakeup() const { return wakeup_; }

    /// Registers memory, for Mover::import_key on the other side. Region::key() is plain data.
    MemoryDomain& memory() { return memory_; }
    Service& service() { return service_; }
    /// Also registers a region with the transport's adapters. Null if it has none, and it throws if
    /// they refuse. Without an extent the region is host memory.
    MemRegRef publish(Region& region, const std::optional<Extent>& extent = {});

private:
    template <class Ready>
    Service::Lock wait_until(Ready ready);

    Config config_;
    Service service_;
    MemoryDomain memory_;
    Catalog catalog_;
    EventFd wakeup_;
    Identity identity_;
    std::vector<OpenTransport> transports_;
    MemoryDomain::Subscription subscription_;
    std::vector<std::unique_ptr<Link>> accepted_;
    std::unique_ptr<TransportListener> listener_;
};

} // namespace weft::uct
