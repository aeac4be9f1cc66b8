// Where this process is on the network.
#pragma once

#include "ucs/sys/socket.h"

#include <string>
#include <vector>

namespace weft {

/// One address of a network interface that is up.
struct Interface {
    std::string name;
    SocketAddress address;
    SocketAddress netmask;

    bool shares_subnet_with(const SocketAddress& other) const;
};

/// Leaves out link-local IPv6 addresses, which mean nothing to a peer.
std::vector<Interface> list_interfaces();

/// Equal for processes that share a loopback interface: one boot of one machine, and one network
/// namespace.
std::uint64_t network_place();

} // namespace weft
