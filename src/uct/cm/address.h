// A worker's address: who it is, the secret that admits a caller, and each transport's part.
#pragma once

#include "ucs/os/hash.h"
#include "uct/api/transport.h"

#include <map>

namespace weft::uct {

/// Changes only when two releases could not understand each other. An addition needs no new one: it
/// takes a feature bit, a part of the address or an extension of the handshake.
constexpr std::uint32_t wire_version = 7;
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
        : Destination(std::move(destination)), via(transport)
    {
        bootstrap = through != nullptr ? through : bootstrap;
    }

    const OpenTransport* via;
};

/// Why transports did not reach a peer: the first failure of each.
using RouteErrors = std::map<const Component*, Error>;

/// Parts with an unknown ID are ignored. IDs above 255 are free for parts that are no transport's.
class Address {
public:
    static ByteVector pack(const Identity& identity, std::span<const OpenTransport> transports);

    /// An address gives its own length, and may lie at any alignment. No more than `limit` bytes
    /// are read. Throws if it is damaged.
    explicit Address(const void* packed, std::size_t limit = max_address);

    const Identity& identity() const { return identity_; }
    bool offers(const Component& component) const { return parts_.contains(component.id); }

    /// Throws if it does not offer it.
    Bytes part(const Component& component) const;

    /// Best first. Throws, with each transport's reason, if there is none.
    std::vector<Route> routes_from(const Identity& local,
                                   std::span<const OpenTransport> transports) const;
    /// The same for one transport.
    std::vector<Route> routes_via(const Identity& local, const OpenTransport& via) const;

private:
    Identity identity_{};
    std::map<std::uint16_t, ByteVector> parts_;
};

} // namespace weft::uct
