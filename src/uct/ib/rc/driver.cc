// InfiniBand and RoCE, through reliable connections. docs/rdma.md describes the whole.
#include "ucs/os/log.h"
#include "uct/base/settings.h"
#include "uct/cm/ip_devices.h"
#include "uct/ib/common/rdmacm.h"
#include "uct/ib/rc/control.h"
#include "uct/ib/rc/transport.h"

namespace weft::uct::ib {
namespace {

std::unique_ptr<Bootstrap> bootstrap_for(const Options& options, Service& service)
{
    if (!options.allows_sockets && !options.allows_rdmacm) {
        throw Error(UCS_ERR_NO_DEVICE, "UCX_RC_WIREUP leaves it no way to connect");
    }
    try {
        return options.allows_rdmacm ? open_rdmacm(service) : nullptr;
    } catch (const Error& error) {
        if (!options.allows_sockets) {
            throw Error(UCS_ERR_NO_DEVICE,
                        std::string(error.what()) + ", or add tcp to UCX_RC_WIREUP");
        }
        log::diag("RDMA connections need a socket for their handshake: %s", error.what());
        return nullptr;
    }
}

std::vector<std::string> interfaces_of(const Adapters& adapters)
{
    std::vector<std::string> names;
    for (const auto& adapter : adapters) {
        names.insert(names.end(), adapter->interfaces().begin(), adapter->interfaces().end());
    }
    return names;
}

/// An InfiniBand port need have no IP address. Its handshake then has to take another way.
IpDevices handshake_devices(const Options& options, const Adapters& adapters)
{
    IpDevices named = IpDevices::for_handshakes(options.devices, interfaces_of(adapters));
    if (named.reaches_other_hosts()) {
        return named;
    }
    return {{true, false, {}}, {AF_INET, AF_INET6}};
}

/// Then come the IP addresses, and the socket's port.
struct AddressHeader {
    std::uint16_t bootstrap_port; ///< Or 0.
    std::uint8_t has_socket;
    std::uint8_t kinds; ///< A bit for each kind of PortAddress that it has.
};

std::uint8_t kinds_in(const PortTable& ports)
{
    unsigned kinds = 0;
    for (const PortAddress& address : ports) {
        kinds |= address.kind != PortAddress::none ? 1U << address.kind : 0;
    }
    return static_cast<std::uint8_t>(kinds);
}

/// Opens a listener if it is wanted. A failure is only logged unless the listener is needed.
template <class Open>
auto attempt(bool is_wanted, bool is_needed, Open open) -> decltype(open())
{
    try {
        return is_wanted ? open() : decltype(open()){};
    } catch (const Error& error) {
        if (is_needed) {
            throw;
        }
        log::diag("%s", error.what());
        return {};
    }
}

bool needs_encrypted_handshakes(const Config& config)
{
    if (settings::encryption_of(config) == settings::Encryption::all) {
        throw Error(UCS_ERR_NO_DEVICE, settings::rules_out_rdma.cause,
                    settings::rules_out_rdma.remedy);
    }
    return settings::encryption_of(config) == settings::Encryption::sockets;
}

class RcDriver final : public Driver {
public:
    explicit RcDriver(const Environment& environment)
        : encrypts(needs_encrypted_handshakes(environment.config)), context(environment)
    {
        for (const auto& adapter : context.adapters) {
            std::ranges::move(adapter->resources(), std::back_inserter(resources_));
        }
    }

    std::vector<Resource> absences() const override
    {
        std::vector<Resource> absent;
        for (const auto& adapter : context.adapters) {
            if (!adapter->why_not_mlx5().empty()) {
                absent.push_back({"rc_mlx5", adapter->name(), adapter->why_not_mlx5()});
            }
        }
        return absent;
    }

    OpenTransport open(const Host& host) override;
    Registry* registry() override { return &context.registry; }
    std::vector<std::string> adapter_interfaces() const override
    {
        return interfaces_of(context.adapters);
    }

    const bool encrypts;
    IbContext context;
    const IpDevices interfaces = handshake_devices(context.options, context.adapters);
    /// Null if librdmacm is unavailable or unwanted.
    const std::unique_ptr<Bootstrap> bootstrap = bootstrap_for(context.options, context.service);
};

class RcConnector final : public Connector {
public:
    RcConnector(RcDriver& driver, RcTransport& transport) : driver_(driver), transport_(transport)
    {
        const std::vector<Binding> bindings = driver.interfaces.bindings(0);
        listeners_ = attempt(driver.context.options.allows_sockets, !driver.bootstrap,
                             [&] { return listen_on_each(bindings); });
        rdmacm_ = attempt(driver.bootstrap != nullptr, listeners_.empty(),
                          [&] { return driver.bootstrap->listen(bindings); });
    }

    std::vector<int> listeners() const override { return descriptors_of(listeners_); }
    Bootstrap* bootstrap() const override { return driver_.bootstrap.get(); }
    int bootstrap_listener() const override { return rdmacm_ ? rdmacm_->socket() : -1; }
    bool encrypts() const override { return driver_.encrypts; }
    bool needs_probe() const override { return true; }
    ConnParams offer() const override { return {{place_}, {}, {}}; }

    ByteVector address() const override
    {
        const bool has_socket = !listeners_.empty();
        const std::uint16_t port =
            has_socket ? SocketAddress::local_of(listeners_[0].get()).port() : 0;
        const AddressHeader header{rdmacm_ ? rdmacm_->port() : std::uint16_t{0},
                                   static_cast<std::uint8_t>(has_socket), kinds_};
        ByteVector packed;
        append(packed, bytes_of(header));
        append(packed, driver_.interfaces.pack(port));
        return packed;
    }

    /// Sockets come first, and then the same addresses through librdmacm.
    std::vector<Destination> reaches(Bytes address, bool nearby) const override
    {
        AddressHeader peer{};
        if (!take(address, peer) || (peer.kinds & kinds_) == 0) {
            throw Error(UCS_ERR_UNREACHABLE, "the peer's RDMA ports are on another kind of fabric");
        }
        const bool by_socket = peer.has_socket != 0 && driver_.context.options.allows_sockets;
        const bool by_rdmacm = peer.bootstrap_port != 0 && driver_.bootstrap;
        if (!by_socket && !by_rdmacm) {
            throw Error(UCS_ERR_UNREACHABLE, "the two sides' UCX_RC_WIREUP have nothing in common");
        }
        const std::vector<Destination> sockets = driver_.interfaces.routes_to(address, nearby);
        std::vector<Destination> routes = by_socket ? sockets : std::vector<Destination>();
        for (const Destination& one : sockets) {
            if (by_rdmacm && !one.socket.is_loopback()) {
                routes.push_back({one.socket.with_port(peer.bootstrap_port), one.source,
                                  one.is_confined, bootstrap()});
            }
        }
        return routes;
    }

    std::unique_ptr<PathProbe> start_probe(const Socket& socket, bool is_caller,
                                           const PathProbe::Done& done) override
    {
        return start_path_probe(driver_.context, socket, is_caller, done);
    }

    std::unique_ptr<Link> connect(Socket socket, const ConnParams& reply) override
    {
        return transport_.make_link(std::move(socket), reply, true, reply.words[0] == place_);
    }

    std::unique_ptr<Link> answer(Socket socket, const ConnParams& offer, ConnParams& reply) override
    {
        reply = this->offer();
        return transport_.make_link(std::move(socket), offer, false, offer.words[0] == place_);
    }

private:
    RcDriver& driver_;
    RcTransport& transport_;
    std::vector<Fd> listeners_;
    std::unique_ptr<Bootstrap::Listener> rdmacm_;
    std::uint8_t kinds_ = kinds_in(driver_.context.ports);
    std::uint64_t place_ = network_place();
};

OpenTransport RcDriver::open(const Host& host)
{
    auto transport = std::make_unique<RcTransport>(context, host);
    auto connector = std::make_unique<RcConnector>(*this, *transport);
    return {.transport = std::move(transport), .connector = std::move(connector)};
}

} // namespace

extern constinit const Component component{"rc", 4, &setting_table, open_driver<RcDriver>};

} // namespace weft::uct::ib
