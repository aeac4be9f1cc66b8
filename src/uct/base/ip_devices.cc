#include "uct/base/ip_devices.h"

#include "ucs/base/log.h"
#include "ucs/base/text.h"

#include <algorithm>

namespace weft::uct {
namespace {

/// Keeps a worker's address well within its limit.
constexpr std::size_t max_packed = 1536;
constexpr int unusable = -1;

template <class Predicate>
bool any_of(const std::vector<Interface>& interfaces, Predicate predicate)
{
    return std::any_of(interfaces.begin(), interfaces.end(), predicate);
}

std::vector<std::string> names_of(const std::vector<Interface>& interfaces)
{
    std::vector<std::string> names;
    for (const Interface& interface : interfaces) {
        if (std::find(names.begin(), names.end(), interface.name) == names.end()) {
            names.push_back(interface.name);
        }
    }
    return names;
}

/// A port, and then each address after a byte with its length.
std::vector<SocketAddress> unpack(Bytes packed)
{
    std::vector<SocketAddress> addresses;
    std::uint16_t port = 0;
    std::uint8_t length = 0;
    const bool has_port = take(packed, port);
    while (has_port && take(packed, length) && (length == 4 || length == 16) &&
           length <= packed.size()) {
        addresses.push_back(SocketAddress::of_ip(packed.first(length), port));
        packed = packed.subspan(length);
    }
    return addresses;
}

} // namespace

IpDevices::IpDevices(const NameList& wanted, const std::vector<int>& families)
    : all_(list_interfaces())
{
    for (const int family : families) {
        std::copy_if(all_.begin(), all_.end(), std::back_inserter(used_),
                     [&](const Interface& one) {
                         return one.address.family() == family && wanted.allows(one.name);
                     });
    }
    if (all_.empty()) {
        throw Error(UCS_ERR_NO_DEVICE, "no network interface is up with an address");
    }
    const std::string present = join(names_of(all_), ", ");
    if (used_.empty()) {
        throw Error(UCS_ERR_NO_DEVICE,
                    "UCX_NET_DEVICES and UCX_TCP_AF_PRIO leave none of the interfaces " + present);
    }
    for (const std::string& name : wanted.negated ? std::vector<std::string>() : wanted.names) {
        if (!any_of(all_,
                    [&](const Interface& one) { return equals_ignoring_case(one.name, name); })) {
            log::diag("network device %s is unavailable; there are %s", name.c_str(),
                      present.c_str());
        }
    }
}

std::vector<Resource> IpDevices::resources() const
{
    std::vector<Resource> resources;
    for (const std::string& name : names_of(used_)) {
        std::vector<std::string> addresses;
        for (const Interface& interface : used_) {
            if (interface.name == name) {
                addresses.push_back(interface.address.host_text());
            }
        }
        resources.push_back({"tcp", name, join(addresses, ", ")});
    }
    return resources;
}

bool IpDevices::uses(int family) const
{
    return any_of(used_, [&](const Interface& one) { return one.address.family() == family; });
}

SocketAddress IpDevices::listening_address(std::uint16_t port) const
{
    if (!any_of(used_, [](const Interface& one) { return !one.address.is_loopback(); })) {
        return SocketAddress::of_ip(used_.front().address.ip(), port);
    }
    return SocketAddress::any(uses(AF_INET6) ? AF_INET6 : AF_INET, port);
}

ByteVector IpDevices::pack(std::uint16_t port) const
{
    ByteVector packed;
    const auto add = [&](const SocketAddress& address) {
        append(packed, bytes_of(static_cast<std::uint8_t>(address.ip().size())));
        append(packed, address.ip());
    };
    append(packed, bytes_of(port));
    const SocketAddress listening = listening_address(port);
    add(listening.is_loopback() ? listening
                                : SocketAddress::loopback(used_.front().address.family(), port));
    for (const Interface& interface : used_) {
        if (!interface.address.is_loopback() && packed.size() < max_packed) {
            add(interface.address);
        }
    }
    return packed;
}

/// Lower is better. From elsewhere, an address that this side has too, as with the bridges that
/// container runtimes make on every host, would only lead back here.
int IpDevices::rank_of(const SocketAddress& peer, bool nearby) const
{
    if (peer.is_loopback()) {
        return nearby ? 0 : unusable;
    }
    const bool is_also_ours =
        any_of(all_, [&](const Interface& one) { return one.address.has_ip_of(peer); });
    if (!uses(peer.family()) || (is_also_ours && !nearby)) {
        return unusable;
    }
    return any_of(used_, [&](const Interface& one) { return one.shares_subnet_with(peer); }) ? 1
                                                                                             : 2;
}

std::vector<SocketAddress> IpDevices::routes_to(Bytes packed, bool nearby) const
{
    std::vector<SocketAddress> routes = unpack(packed);
    std::erase_if(routes,
                  [&](const SocketAddress& one) { return rank_of(one, nearby) == unusable; });
    std::stable_sort(routes.begin(), routes.end(), [&](const auto& one, const auto& other) {
        return rank_of(one, nearby) < rank_of(other, nearby);
    });
    if (routes.empty()) {
        throw Error(UCS_ERR_UNREACHABLE, "the peer has no address that can be reached from here");
    }
    return routes;
}

const char* IpDevices::name_of(const SocketAddress& local) const
{
    const auto match = std::find_if(all_.begin(), all_.end(), [&](const Interface& one) {
        return one.address.has_ip_of(local) || (local.is_loopback() && one.address.is_loopback());
    });
    return match != all_.end() ? match->name.c_str() : "unknown";
}

} // namespace weft::uct
