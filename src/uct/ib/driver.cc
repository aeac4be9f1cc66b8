#include "uct/ib/driver.h"

#include "ucs/os/log.h"
#include "uct/ib/ib.h"
#include "uct/ib/transport.h"
#include "uct/ib/tunnel.h"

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

std::uint8_t kinds_in(const Directory& directory)
{
    unsigned kinds = 0;
    for (const PortAddress& address : directory) {
        kinds |= address.kind != PortAddress::none ? 1U << address.kind : 0;
    }
    return static_cast<std::uint8_t>(kinds);
}

/// A failure is passed over where there is another way.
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

class RcConnector final : public Connector {
public:
    RcConnector(RcDriver& driver, RcTransport& transport) : driver_(driver), transport_(transport)
    {
        const std::vector<Binding> bindings = driver.interfaces.bindings(0);
        listeners_ = attempt(driver.options.allows_sockets, !driver.bootstrap,
                             [&] { return listen_on_each(bindings); });
        bootstrap_listener_ = attempt(driver.bootstrap != nullptr, listeners_.empty(),
                                      [&] { return driver.bootstrap->listen(bindings); });
    }

    std::vector<int> listeners() const override { return descriptors_of(listeners_); }
    Bootstrap* bootstrap() const override { return driver_.bootstrap.get(); }
    bool needs_probe() const override { return true; }

    int bootstrap_listener() const override
    {
        return bootstrap_listener_ ? bootstrap_listener_->socket() : -1;
    }

    ByteVector address() const override
    {
        ByteVector packed;
        append(packed, bytes_of(AddressHeader{bootstrap_listener_ ? bootstrap_listener_->port()
                                                                  : std::uint16_t{0},
                                              static_cast<std::uint8_t>(listeners_.empty() ? 0 : 1),
                                              kinds_in(driver_.atlas.directory)}));
        append(
            packed,
            driver_.interfaces.pack(
                listeners_.empty() ? 0 : SocketAddress::local_of(listeners_.front().get()).port()));
        return packed;
    }

    std::vector<Destination> reaches(Bytes address, bool nearby) const override
    {
        AddressHeader header{};
        if (!take(address, header) || (header.kinds & kinds_in(driver_.atlas.directory)) == 0) {
            throw Error(UCS_ERR_UNREACHABLE, "the peer's RDMA ports are on another kind of fabric");
        }
        if (header.has_socket != 0 && driver_.options.allows_sockets) {
            return driver_.interfaces.routes_to(address, nearby);
        }
        if (header.bootstrap_port == 0 || !driver_.bootstrap) {
            throw Error(UCS_ERR_UNREACHABLE, "the two sides' UCX_RC_WIREUP have nothing in common");
        }
        return {};
    }

    std::vector<Destination> reaches_by_bootstrap(Bytes address, bool nearby) const override
    {
        AddressHeader header{};
        std::vector<Destination> routes;
        if (take(address, header) && header.bootstrap_port != 0 && driver_.bootstrap) {
            for (Destination& route : driver_.interfaces.routes_to(address, nearby)) {
                if (!route.socket.is_loopback()) {
                    route.socket = route.socket.with_port(header.bootstrap_port);
                    routes.push_back(std::move(route));
                }
            }
        }
        return routes;
    }

    std::unique_ptr<PathProbe> start_probe(const Fd& socket, bool is_caller,
                                           const PathProbe::Done& done) override
    {
        for (const Path& path : transport_.take_distrusted()) {
            driver_.atlas.distrust(path);
        }
        return start_trial(driver_.atlas, socket, is_caller, done);
    }

    ConnParams offer() const override { return {{place_}, {}, {}}; }

    std::unique_ptr<Link> connect(Fd socket, const ConnParams& reply) override
    {
        return transport_.make_link(std::move(socket), reply, true, reply.words[0] == place_);
    }

    std::unique_ptr<Link> answer(Fd socket, const ConnParams& offer, ConnParams& reply) override
    {
        reply = this->offer();
        return transport_.make_link(std::move(socket), offer, false, offer.words[0] == place_);
    }

private:
    RcDriver& driver_;
    RcTransport& transport_;
    std::vector<Fd> listeners_;
    std::unique_ptr<Bootstrap::Listener> bootstrap_listener_;
    std::uint64_t place_ = network_place();
};

} // namespace

constinit const Component component{"rc", 4, &setting_table, open_driver<RcDriver>};

RcDriver::RcDriver(const Environment& environment)
    : options(environment.config), service(environment.service), adapters(open_adapters(options)),
      registrations(adapters, options, service), atlas(adapters, registrations, service),
      interfaces(handshake_devices(options, adapters)), bootstrap(bootstrap_for(options, service))
{
    for (const auto& adapter : adapters) {
        for (Resource& resource : adapter->resources()) {
            resources_.push_back(std::move(resource));
        }
    }
}

std::vector<std::string> RcDriver::adapter_interfaces() const
{
    return interfaces_of(adapters);
}

std::vector<Resource> RcDriver::absences() const
{
    std::vector<Resource> absent;
    for (const auto& adapter : adapters) {
        if (!adapter->why_not_mlx5().empty()) {
            absent.push_back({"rc_mlx5", adapter->name(), adapter->why_not_mlx5()});
        }
    }
    return absent;
}

OpenTransport RcDriver::open(const Host& host)
{
    auto transport = std::make_unique<RcTransport>(*this, host);
    auto connector = std::make_unique<RcConnector>(*this, *transport);
    return {&component, std::move(transport), std::move(connector)};
}

} // namespace weft::uct::ib
