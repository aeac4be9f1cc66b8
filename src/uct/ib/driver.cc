#include "uct/ib/driver.h"

#include "ucs/os/log.h"
#include "uct/ib/ib.h"
#include "uct/ib/transport.h"
#include "uct/ib/tunnel.h"

namespace weft::uct::ib {
namespace {

std::unique_ptr<Bootstrap> tunnels_for(const Options& options, Service& service)
{
    if (!options.allows_sockets && !options.allows_rdmacm) {
        throw Error(UCS_ERR_NO_DEVICE, "UCX_RC_WIREUP leaves it no way to connect");
    }
    try {
        return options.allows_rdmacm ? open_tunnels(service) : nullptr;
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

} // namespace

constinit const Component component{"rc", 4, &setting_table, open_driver<RcDriver>};

RcDriver::RcDriver(const Environment& environment)
    : options(environment.config), service(environment.service), adapters(open_adapters(options)),
      registrations(adapters, options, service), atlas(adapters, registrations, service),
      interfaces(handshake_devices(options, adapters)), tunnels(tunnels_for(options, service))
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

std::unique_ptr<Transport> RcDriver::open(const Host& host)
{
    return std::make_unique<RcTransport>(*this, host);
}

} // namespace weft::uct::ib
