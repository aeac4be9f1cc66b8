#include "uct/cm/ip_devices.h"

#include "ucs/base/text.h"
#include "ucs/os/log.h"

#include <algorithm>

namespace weft::uct {
namespace {

/// Keeps a worker's address well within its limit.
constexpr std::size_t max_packed = 1536;
constexpr int unusable = -1;

using std::ranges::any_of;

std::vector<std::string> names_of(const std::vector<Interface>& interfaces)
{
    std::vector<std::string> names;
    for (const Interface& interface : interfaces) {
        if (std::ranges::find(names, interface.name) == names.end()) {
            names.push_back(interface.name);
        }
    }
    return names;
}

/// A port, whether the worker is confined, and then each address after a byte with its length.
struct Unpacked {
    explicit Unpacked(Bytes packed)
    {
        std::uint16_t port = 0;
        std::uint8_t length = 0;
        const bool has_header = take(packed, port) && take(packed, is_confined);
        while (has_header && take(packed, length) && (length == 4 || length == 16) &&
               length <= packed.size()) {
            addresses.push_back(SocketAddress::of_ip(packed.first(length), port));
            packed = packed.subspan(length);
        }
    }

    std::uint8_t is_confined = 0;
    std::vector<SocketAddress> addresses;
};

void add_once_per_device(std::vector<Binding>& bindings, Binding binding)
{
    if (std::ranges::none_of(bindings, [&](const Binding& one) {
            return !one.device.empty() && one.device == binding.device;
        })) {
        bindings.push_back(std::move(binding));
    }
}

/// Several interfaces may have one address, which a socket with no device holds on all of them.
void add_unless_taken(std::vector<Binding>& bindings, Binding binding)
{
    if (std::ranges::none_of(bindings, [&](const Binding& one) {
            return one.address.has_ip_of(binding.address) &&
                   (one.device.empty() || binding.device.empty() || one.device == binding.device);
        })) {
        bindings.push_back(std::move(binding));
    }
}

} // namespace

bool is_device_wanted(const NameList& wanted, std::string_view device, std::string_view part)
{
    return wanted.negated ? wanted.allows(device) && wanted.allows(part)
                          : wanted.allows(device) || wanted.allows(part);
}

IpDevices::IpDevices(const NameList& wanted, const std::vector<int>& families, PerhapsNone)
    : wanted_(wanted), all_(list_interfaces()),
      binds_devices_(!is_confined() || may_bind_to_devices())
{
    for (const int family : families) {
        std::ranges::copy_if(all_, std::back_inserter(used_), [&](const Interface& one) {
            return one.address.family() == family &&
                   is_device_wanted(wanted, one.device(), one.name);
        });
    }
}

IpDevices::IpDevices(const NameList& wanted, const std::vector<int>& families)
    : IpDevices(wanted, families, PerhapsNone())
{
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
    if (!binds_devices_) {
        log::diag("UCX_NET_DEVICES binds sockets only to addresses, and the routing table picks "
                  "the device; binding to devices needs Linux 5.7 or CAP_NET_RAW");
    }
}

IpDevices IpDevices::for_handshakes(NameList wanted, const std::vector<std::string>& of_adapters)
{
    if (!wanted.negated) {
        wanted.names.insert(wanted.names.end(), of_adapters.begin(), of_adapters.end());
    }
    return {wanted, {AF_INET, AF_INET6}, PerhapsNone()};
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

bool IpDevices::reaches_other_hosts() const
{
    return any_of(used_, [](const Interface& one) { return !one.address.is_loopback(); });
}

/// What is sent to such an address stays on this host, so it needs no confining.
bool IpDevices::is_own(const SocketAddress& address) const
{
    return address.is_loopback() || address.is_any() ||
           any_of(all_, [&](const Interface& one) { return one.address.has_ip_of(address); });
}

void IpDevices::refuse(Status status, const std::string& action) const
{
    const std::string left = used_.empty() ? "no device" : "only " + join(names_of(used_), ", ");
    throw Error(status, "cannot " + action + ": UCX_NET_DEVICES leaves " + left,
                "use an address there, or add the device to that setting");
}

// Listening.

/// Where local peers find a worker. Empty if it is confined and loopback is down.
SocketAddress IpDevices::loopback(std::uint16_t port) const
{
    if (!reaches_other_hosts()) {
        return used_.front().address.with_port(port);
    }
    const int family = used_.front().address.family();
    if (!is_confined()) {
        return SocketAddress::loopback(family, port);
    }
    SocketAddress found;
    for (const Interface& one : all_) {
        if (one.address.is_loopback() && (found.empty() || one.address.family() == family)) {
            found = SocketAddress::loopback(one.address.family(), port);
        }
    }
    return found;
}

std::vector<Interface> IpDevices::advertised() const
{
    std::vector<Interface> interfaces;
    std::size_t packed = 0;
    for (const Interface& interface : used_) {
        if (!interface.address.is_loopback() && packed < max_packed) {
            interfaces.push_back(interface);
            packed += 1 + interface.address.ip().size();
        }
    }
    return interfaces;
}

/// Calls to a routed address that is kept on the loopback device come in by other devices.
Binding IpDevices::binding_on(const Interface& interface, std::uint16_t port) const
{
    return {interface.address.with_port(port),
            binds_devices_ && !interface.is_on_loopback ? interface.device() : ""};
}

Binding IpDevices::binding_at(const SocketAddress& address, const char* action) const
{
    const std::string scope = scope_of(address);
    if (address.is_loopback() || (!scope.empty() && wanted_.allows(scope))) {
        return {address};
    }
    for (const Interface& interface : used_) {
        if (interface.address.has_ip_of(address)) {
            return binding_on(interface, address.port());
        }
    }
    refuse(UCS_ERR_INVALID_ADDR, action + address.text());
}

std::vector<Binding> IpDevices::bindings(std::uint16_t port) const
{
    if (!is_confined() && reaches_other_hosts()) {
        return {{SocketAddress::any(uses(AF_INET6) ? AF_INET6 : AF_INET, port)}};
    }
    std::vector<Binding> all;
    if (const SocketAddress near = loopback(port); !near.empty()) {
        all.push_back({near});
    }
    for (const Interface& interface : advertised()) {
        add_unless_taken(all, binding_on(interface, port));
    }
    return all;
}

std::vector<Binding> IpDevices::bindings_for(const SocketAddress& address) const
{
    if (!address.is_any()) {
        return {binding_at(address, "listen on ")};
    }
    const auto is_covered = [&](const Interface& one) {
        return address.family() == AF_INET6 || one.address.family() == AF_INET;
    };
    // On loopback the wildcard also takes 127.0.1.1, to which Debian resolves the host's own name.
    // But it would leave no room for a routed address there, whose socket has no device.
    const bool takes_all_loopback = binds_devices_ && !any_of(used_, [](const Interface& one) {
                                        return one.is_on_loopback && !one.address.is_loopback();
                                    });
    std::vector<Binding> all;
    for (const Interface& one : all_) {
        if (one.address.is_loopback() && is_covered(one)) {
            add_unless_taken(all, takes_all_loopback ? Binding{address, one.device()}
                                                     : binding_on(one, address.port()));
        }
    }
    for (const Interface& one : used_) {
        if (!one.address.is_loopback() && is_covered(one)) {
            add_unless_taken(all, binding_on(one, address.port()));
        }
    }
    if (all.empty()) {
        refuse(UCS_ERR_NO_DEVICE, "listen on " + address.text());
    }
    return all;
}

ByteVector IpDevices::pack(std::uint16_t port) const
{
    ByteVector packed;
    const auto add = [&](const SocketAddress& address) {
        append(packed, bytes_of(static_cast<std::uint8_t>(address.ip().size())));
        append(packed, address.ip());
    };
    append(packed, bytes_of(port));
    append(packed, bytes_of(static_cast<std::uint8_t>(is_confined())));
    if (const SocketAddress near = loopback(port); !near.empty()) {
        add(near);
    }
    for (const Interface& interface : advertised()) {
        add(interface.address);
    }
    return packed;
}

// Dialling.

/// Lower is better. From elsewhere, an address that this side has too, as with the bridges that
/// container runtimes make on every host, would only lead back here.
int IpDevices::rank_of(const SocketAddress& peer, bool nearby) const
{
    if (peer.is_loopback()) {
        return nearby ? 0 : unusable;
    }
    if (!uses(peer.family()) || (is_own(peer) && !nearby)) {
        return unusable;
    }
    return any_of(used_, [&](const Interface& one) { return one.shares_subnet_with(peer); }) ? 1
                                                                                             : 2;
}

/// The devices in use that are in the peer's subnet.
std::vector<Binding> IpDevices::sources_beside(const SocketAddress& peer, std::uint16_t port) const
{
    std::vector<Binding> sources;
    for (const Interface& interface : used_) {
        if (interface.shares_subnet_with(peer)) {
            add_once_per_device(sources, binding_on(interface, port));
        }
    }
    return sources;
}

/// For another host, under confinement. Beyond its own subnet, a device that the routing table
/// passes over may still have a route, in a table for its address or at a higher metric.
std::vector<Binding> IpDevices::sources_for(const SocketAddress& peer, std::uint16_t port) const
{
    if (const std::string scope = scope_of(peer); !scope.empty()) {
        return std::vector<Binding>(wanted_.allows(scope) ? 1 : 0,
                                    {SocketAddress::any(AF_INET6, port)});
    }
    std::vector<Binding> sources = sources_beside(peer, port);
    if (!sources.empty()) {
        return sources;
    }
    const SocketAddress usual = source_toward(peer);
    for (const Interface& interface : used_) {
        if (interface.address.has_ip_of(usual)) {
            return {binding_on(interface, port)};
        }
        if (binds_devices_ && !interface.is_on_loopback &&
            interface.address.family() == peer.family()) {
            add_once_per_device(sources, binding_on(interface, port));
        }
    }
    return sources;
}

std::vector<Destination> IpDevices::routes_to(Bytes packed, bool nearby) const
{
    Unpacked peer(packed);
    const auto rank = [&](const SocketAddress& one) { return rank_of(one, nearby); };
    std::erase_if(peer.addresses, [&](const SocketAddress& one) { return rank(one) == unusable; });
    std::ranges::stable_sort(peer.addresses, {}, rank);
    std::vector<Destination> routes;
    for (const SocketAddress& target : peer.addresses) {
        const bool leaves_host = !is_own(target);
        std::vector<Binding> sources{Binding()};
        if (leaves_host && is_confined()) {
            sources = sources_for(target, 0);
        } else if (leaves_host && peer.is_confined != 0) {
            // A confined peer answers only on the right link, and a subnet may span several.
            if (const auto beside = sources_beside(target, 0); beside.size() > 1) {
                sources.insert(sources.end(), beside.begin(), beside.end());
            }
        }
        for (Binding& source : sources) {
            routes.push_back({target, std::move(source),
                              leaves_host && (is_confined() || peer.is_confined != 0)});
        }
    }
    if (routes.empty()) {
        throw Error(UCS_ERR_UNREACHABLE, "the peer has no address that can be reached from here");
    }
    return routes;
}

std::vector<Destination> IpDevices::routes_to(const SocketAddress& server,
                                              const SocketAddress& source) const
{
    if (is_own(server)) {
        return {{server, {source}, !server.is_loopback() && !server.is_any()}};
    }
    if (!source.empty() && !source.is_any()) {
        return {{server, binding_at(source, "call from "), true}};
    }
    std::vector<Destination> routes;
    for (Binding& one : sources_for(server, source.port())) {
        routes.push_back({server, std::move(one), true});
    }
    if (routes.empty()) {
        refuse(UCS_ERR_UNREACHABLE, "call " + server.text());
    }
    return routes;
}

/// A subnet may span several cards, of which the routing table would always pick the first.
std::vector<Destination> IpDevices::one_for_each_card(const std::vector<Destination>& routes) const
{
    std::vector<Destination> chosen;
    std::vector<std::string> cards;
    for (const Destination& route : routes) {
        const SocketAddress& target = route.socket;
        if (is_own(target)) {
            return {};
        }
        const SocketAddress usual = source_toward(target);
        const auto leads_there = [&](const Interface& one) {
            return !one.is_on_loopback && std::ranges::find(cards, one.device()) == cards.end() &&
                   (one.shares_subnet_with(target) || one.address.has_ip_of(usual));
        };
        const auto card = std::ranges::find_if(used_, leads_there);
        if (card != used_.end() &&
            !any_of(chosen, [&](const Destination& one) { return one.socket.has_ip_of(target); })) {
            const bool is_usual = !is_confined() && card->address.has_ip_of(usual);
            chosen.push_back({target, is_usual ? Binding() : binding_on(*card, 0)});
            cards.push_back(card->device());
        }
    }
    return chosen;
}

const char* IpDevices::name_of(const SocketAddress& local) const
{
    const auto match = std::find_if(all_.begin(), all_.end(), [&](const Interface& one) {
        return one.address.has_ip_of(local) || (local.is_loopback() && one.address.is_loopback());
    });
    return match != all_.end() ? match->name.c_str() : "unknown";
}

} // namespace weft::uct
