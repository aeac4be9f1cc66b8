// The network interfaces that a context uses, and the choice of a peer's address.
#pragma once

#include "ucs/config/config.h"
#include "ucs/sys/network.h"
#include "uct/api/transport.h"

namespace weft::uct {

class IpDevices {
public:
    /// Throws if the settings leave none. `families` are those to use, best first.
    IpDevices(const NameList& wanted, const std::vector<int>& families);

    std::vector<Resource> resources() const;

    /// Loopback if nothing else is in use, and otherwise the wildcard.
    SocketAddress listening_address(std::uint16_t port) const;

    ByteVector pack(std::uint16_t port) const;
    /// Best first. Throws if there is none.
    std::vector<SocketAddress> routes_to(Bytes packed, bool nearby) const;

    /// Of the interface with this address. It lives as long as this object.
    const char* name_of(const SocketAddress& local) const;

private:
    int rank_of(const SocketAddress& peer, bool nearby) const;
    bool uses(int family) const;

    std::vector<Interface> all_;
    std::vector<Interface> used_; ///< By family, best first.
};

} // namespace weft::uct
