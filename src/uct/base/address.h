// A worker's address: who it is, the secret that admits a caller, and each transport's part.
#pragma once

#include "ucs/os/hash.h"
#include "uct/base/catalog.h"

namespace weft::uct {

/// Changes whenever two releases could not understand each other.
constexpr std::uint32_t wire_version = 3;
constexpr std::uint32_t wire_magic = 0x54464557; // "WEFT"
constexpr std::size_t max_address = 4096;

/// Throws, naming both versions, unless `version` is this build's.
void require_wire_version(std::uint32_t version);

struct Identity {
    std::uint64_t uid;
    Secret secret;
    std::uint64_t place; ///< See network_place().

    static Identity create();
};

/// A destination, and the transport that will use it.
struct Route : Destination {
    Route(const OpenTransport* transport, Destination destination, Bootstrap* through = nullptr)
        : Destination(std::move(destination)), via(transport), tunnels(through)
    {}

    const OpenTransport* via;
    Bootstrap* tunnels; ///< If the socket is to be reached through one.
};

/// Why a transport did not reach a peer.
struct Setback {
    const Component* component;
    std::string reason;
};

class Address {
public:
    static ByteVector pack(const Identity& identity, std::span<const OpenTransport> transports);

    /// An address gives its own length, and may lie at any alignment. No more than `limit` bytes
    /// are read. Throws if it is damaged.
    explicit Address(const void* packed, std::size_t limit = max_address);

    const Identity& identity() const { return identity_; }
    bool offers(const Component& component) const { return parts_.contains(component.id); }

    /// Best first. Throws, with each transport's reason, if there is none.
    std::vector<Route> routes_from(const Identity& local,
                                   std::span<const OpenTransport> transports) const;
    /// The transports that give no route.
    std::vector<Setback> setbacks_from(const Identity& local,
                                       std::span<const OpenTransport> transports) const;

private:
    std::vector<Setback> survey(const Identity& local, std::span<const OpenTransport> transports,
                                std::vector<Route>& routes) const;

    Identity identity_{};
    std::map<std::uint16_t, ByteVector> parts_;
};

} // namespace weft::uct
