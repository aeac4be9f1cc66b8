// A worker's address, and the IP addresses within it. Nothing is dialled.
#include "fuzz.h"

#include "uct/cm/address.h"
#include "uct/cm/ip_devices.h"

namespace weft::fuzz {
namespace {

struct IpConnector final : uct::Connector {
    std::vector<uct::Destination> reaches(Bytes address, bool nearby) const override
    {
        return devices.routes_to(address, nearby);
    }

    uct::IpDevices devices{{true, false, {}}, {AF_INET, AF_INET6}};
};

ByteVector sealed(Bytes body)
{
    constexpr std::size_t before_length = 12;
    const auto length = static_cast<std::uint32_t>(before_length + 8 + body.size() + 8);
    ByteVector packed = uct::Address::pack({}, {});
    packed.resize(before_length);
    append(packed, bytes_of(std::array{length, ~length}));
    append(packed, body);
    append(packed, bytes_of(checksum(packed)));
    return packed;
}

void find_routes(const uct::Address& address)
{
    static const uct::Component component{"ip", 0, nullptr, nullptr};
    static const uct::OpenTransport transport{&component, nullptr, std::make_unique<IpConnector>()};
    for (const uct::Route& route : address.routes_from({}, {&transport, 1})) {
        expect(!route.socket.is_loopback() || address.identity().place == 0,
               "only a neighbour is sought on loopback");
    }
}

} // namespace

void fuzz(Bytes input)
{
    const bool seals = draw_flag(input);
    const auto damaged = draw<std::uint16_t>(input);
    ByteVector packed = seals ? sealed(input) : ByteVector(input.begin(), input.end());
    packed.shrink_to_fit(); // So that a read past its end is seen.
    accepts([&] { find_routes(uct::Address(packed.data(), packed.size())); });
    const ByteVector plainest = sealed(bytes_of(uct::Identity{}));
    expect(accepts([&] { uct::Address(plainest.data(), plainest.size()); }), "sealing works");
    if (seals) {
        packed[damaged / 8 % packed.size()] ^= std::byte{1} << damaged % 8;
        expect(!accepts([&] { uct::Address(packed.data(), packed.size()); }), "damage is noticed");
    }
}

} // namespace weft::fuzz
