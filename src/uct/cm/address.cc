#include "uct/cm/address.h"

#include "ucs/base/text.h"
#include "ucs/os/network.h"

namespace weft::uct {
namespace {

/// Then come the identity, the parts, and a checksum of all before it.
///
/// OpenUCX is given this address in a fleet that runs both libraries, and aborts on most bytes. It
/// answers with an error if the first is 00 and the tenth is FF.
struct Header {
    std::uint8_t zero = 0;
    std::array<char, 3> magic{'E', 'F', 'T'};
    std::uint32_t version = wire_version;
    std::array<std::uint8_t, 4> filler{0xff, 0xff, 0xff, 0xff};
    std::uint32_t length = 0;
    std::uint32_t inverse_length = 0; ///< The length says how far to read, so it is checked first.
};

struct PartHeader {
    std::uint16_t component;
    std::uint16_t length;
};

void require(bool condition)
{
    if (!condition) {
        throw Error(UCS_ERR_INVALID_ADDR,
                    "the worker address is damaged or cut short, or its worker does not run Weft");
    }
}

/// What lies between the header and the checksum.
Bytes verified_body(const void* packed, std::size_t limit)
{
    require(packed != nullptr && limit >= sizeof(Header));
    using Magic = decltype(Header::magic);
    require(load<Magic>(bytes_at(packed, limit).data() + offsetof(Header, magic)) ==
            Header{}.magic);
    const auto header = load<Header>(packed);
    require_wire_version(header.version);
    require(header.length == ~header.inverse_length && header.length <= limit &&
            header.length >= sizeof header + sizeof(std::uint64_t));
    const Bytes covered = bytes_at(packed, header.length - sizeof(std::uint64_t));
    require(checksum(covered) == load<std::uint64_t>(covered.data() + covered.size()));
    return covered.subspan(sizeof header);
}

} // namespace

void require_wire_version(std::uint32_t version)
{
    if (version != wire_version) {
        throw Error(UCS_ERR_UNSUPPORTED,
                    format("the peer speaks wire version %u and this process version %u", version,
                           wire_version),
                    "run the same release of Weft on both");
    }
}

Identity Identity::create()
{
    return {random_word(), random_secret(), network_place()};
}

ByteVector Address::pack(const Identity& identity, std::span<const OpenTransport> transports)
{
    ByteVector packed(sizeof(Header));
    append(packed, bytes_of(identity));
    for (const auto& [component, transport, connector] : transports) {
        const ByteVector part = connector->address();
        append(packed,
               bytes_of(PartHeader{component->id, static_cast<std::uint16_t>(part.size())}));
        append(packed, part);
    }
    const auto length = static_cast<std::uint32_t>(packed.size() + sizeof(std::uint64_t));
    store(packed.data(), Header{.length = length, .inverse_length = ~length});
    append(packed, bytes_of(checksum(packed)));
    return packed;
}

Address::Address(const void* packed, std::size_t limit)
{
    Bytes body = verified_body(packed, limit);
    require(take(body, identity_));
    while (!body.empty()) {
        PartHeader part{};
        require(take(body, part) && part.length <= body.size());
        append(parts_[part.component], body.first(part.length));
        body = body.subspan(part.length);
    }
}

Bytes Address::part(const Component& component) const
{
    const auto found = parts_.find(component.id);
    if (found == parts_.end()) {
        throw Error(UCS_ERR_UNREACHABLE, "the peer does not use it");
    }
    return found->second;
}

std::vector<Route> Address::routes_via(const Identity& local, const OpenTransport& via) const
{
    std::vector<Route> routes;
    for (auto& way : via.connector->reaches(part(*via.component), identity_.place == local.place)) {
        routes.emplace_back(&via, std::move(way));
    }
    return routes;
}

std::vector<Route> Address::routes_from(const Identity& local,
                                        std::span<const OpenTransport> transports) const
{
    std::vector<Route> routes;
    std::vector<std::string> reasons;
    for (const OpenTransport& via : transports) {
        try {
            const std::vector<Route> some = routes_via(local, via);
            routes.insert(routes.end(), some.begin(), some.end());
        } catch (const Error& error) {
            reasons.push_back(format("%s: %s", via.component->name, error.what()));
        }
    }
    if (routes.empty()) {
        throw Error(UCS_ERR_UNREACHABLE,
                    "no transport reaches the peer (" + join(reasons, "; ") + ")",
                    "check UCX_TLS and UCX_NET_DEVICES on both sides");
    }
    return routes;
}

} // namespace weft::uct
