// Where this process is on the network.
#pragma once

#include "ucs/os/socket.h"

#include <string>
#include <vector>

namespace weft {

/// One address of a network interface that is up.
struct Interface {
    std::string name;
    SocketAddress address;
    SocketAddress netmask;
    /// The loopback device may also hold addresses that others can reach.
    bool is_on_loopback = false;

    /// The name without the label of an alias, such as eth0 for eth0:1.
    std::string device() const { return name.substr(0, name.find(':')); }
    bool shares_subnet_with(const SocketAddress& other) const;
};

/// Leaves out link-local IPv6 addresses, which mean nothing to a peer.
std::vector<Interface> list_interfaces();

/// Empty if there is no such device.
std::string name_of_device(unsigned index);
/// The device that a link-local IPv6 address lies on. Empty for any other address.
std::string scope_of(const SocketAddress& address);
/// The address from which the routing table would call `peer`. Empty if it has no route.
SocketAddress source_toward(const SocketAddress& peer);

/// Equal for processes that share a loopback interface: one boot of one machine, and one network
/// namespace.
std::uint64_t network_place();

} // namespace weft
