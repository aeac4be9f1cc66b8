// The sockets over which the two ends find each other. Those that are connected block.
#pragma once

#include "ucs/os/fd.h"

#include <cstdint>
#include <string>
#include <vector>

namespace weft::perf {

/// Listens on every address of the host. With `ipv6` it takes both families.
class Listener {
public:
    Listener(std::uint16_t port, bool ipv6);

    std::uint16_t port() const;
    /// Waits up to `seconds`, or for ever if that is 0.
    Fd accept(double seconds) const;

private:
    Fd socket_;
};

/// Connects to the first of a host's `names` that answers. It keeps trying for a moment, since
/// scripts start a client right after its server.
Fd connect_to(const std::vector<std::string>& names, std::uint16_t port, bool ipv6);

std::pair<Fd, Fd> make_socket_pair();

/// Makes every blocking call on a socket give up after `seconds`, or never if that is 0.
void limit_waits(const Fd& socket, double seconds);

} // namespace weft::perf
