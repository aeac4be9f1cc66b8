// The network interfaces that a context uses: where it listens, and from where it dials a peer.
//
// Under UCX_NET_DEVICES=all the routing table chooses, and one socket listens on all of them. Any
// other list confines the traffic that leaves this host. Each socket is then bound to an address
// and to its device, since an address alone does not decide by which device a packet leaves.
#pragma once

#include "ucs/config/config.h"
#include "ucs/os/network.h"
#include "uct/api/transport.h"

namespace weft::uct {

/// A list may name a device, or one `part` of it: a port such as mlx5_0:1, or an alias such as
/// eth0:1.
bool is_device_wanted(const NameList& wanted, std::string_view device, std::string_view part);

class IpDevices {
public:
    /// For payloads. Throws if the settings leave none. `families` are those to use, best first.
    IpDevices(const NameList& wanted, const std::vector<int>& families);

    /// For handshakes, which may also use `of_adapters`, the interfaces of the RDMA ports in use.
    /// If none of these has an address, only loopback is left.
    static IpDevices for_handshakes(NameList wanted, const std::vector<std::string>& of_adapters);

    std::vector<Resource> resources() const;
    bool is_empty() const { return used_.empty(); }
    bool reaches_other_hosts() const;

    /// Where a worker listens.
    std::vector<Binding> bindings(std::uint16_t port) const;
    /// Under confinement, where a listener on `address` does. Throws if the address is another
    /// device's.
    std::vector<Binding> bindings_for(const SocketAddress& address) const;

    ByteVector pack(std::uint16_t port) const;
    /// The routes to a worker, best first. Throws if there is none.
    std::vector<Destination> routes_to(Bytes packed, bool nearby) const;
    /// Under confinement, the routes to a listener, from `source` unless that is empty. Throws if
    /// there is none.
    std::vector<Destination> routes_to(const SocketAddress& server,
                                       const SocketAddress& source) const;

    /// Of such routes to a worker, one for each of this host's devices that has one, and no two to
    /// the same address. Empty for a worker on this host.
    std::vector<Destination> one_for_each_card(const std::vector<Destination>& routes) const;

    /// Of the interface with this address. It lives as long as this object.
    const char* name_of(const SocketAddress& local) const;

private:
    struct PerhapsNone {};
    IpDevices(const NameList& wanted, const std::vector<int>& families, PerhapsNone);

    bool is_confined() const { return !wanted_.all; }
    bool uses(int family) const;
    bool is_own(const SocketAddress& address) const;
    SocketAddress loopback(std::uint16_t port) const;
    std::vector<Interface> advertised() const;
    Binding binding_on(const Interface& interface, std::uint16_t port) const;
    Binding binding_at(const SocketAddress& address, const char* action) const;
    int rank_of(const SocketAddress& peer, bool nearby) const;
    std::vector<Binding> sources_beside(const SocketAddress& peer, std::uint16_t port) const;
    std::vector<Binding> sources_for(const SocketAddress& peer, std::uint16_t port) const;
    [[noreturn]] void refuse(Status status, const std::string& action) const;

    NameList wanted_;
    std::vector<Interface> all_;
    std::vector<Interface> used_; ///< By family, best first.
    bool binds_devices_;
};

} // namespace weft::uct
