// What a worker offers its peers: its transports, its devices and its address.
#include "stack.h"

#include "uct/cm/ip_devices.h"

#include <arpa/inet.h>

namespace weft::test {
namespace {

using uct::Address;

TEST(TransportNames, SelectAsInOpenUcx)
{
    const std::pair<const char*, const char*> cases[] = {
        {"all", "self shm+cma tcp"}, {"sm", "shm+cma"},
        {"SHM, Tcp", "shm+cma tcp"}, {"mm", "shm"},
        {"posix,self", "self shm"},  {"sysv,cma", "shm+cma"},
        {"cma", "shm+cma"},          {"^tcp", "self shm+cma"},
        {"^sm", "self tcp"},         {"^cma", "self shm tcp"},
        {"^posix,sysv", "self tcp"}, {"^posix", "self shm+cma tcp"},
        {"rc,cuda,tcp", "tcp"},      {"^ib,cuda_ipc", "self shm+cma tcp"},
        {"\\tcp,ud:aux", "tcp"}};
    for (const auto& [list, expected] : cases) {
        EXPECT_EQ(Stack(list).names(), expected) << list;
    }
}

TEST(TransportNames, AnUnknownOneIsAnError)
{
    expect_error(error_of([] { Stack("tcp,shmem").names(); }), UCS_ERR_INVALID_PARAM,
                 {"TLS", "'shmem'", "posix"});
}

TEST(TransportNames, WithNothingLeftEachHasItsReason)
{
    expect_error(error_of([] { Stack("ugni,tcp", "absent0").catalog.require_any(); }),
                 UCS_ERR_NO_DEVICE,
                 {"ugni: this build does not include it", "shm: UCX_TLS leaves it out",
                  "tcp: UCX_NET_DEVICES", "ucx_info -d"});
}

TEST(NetDevices, SelectInterfaces)
{
    EXPECT_EQ(Stack("tcp", "mlx5_0:1,lo").catalog.resources().at(0).device, "lo");
    EXPECT_EQ(Stack("sm,tcp", "mlx5_0:1").names(), "shm+cma");
    Config config = Stack::read("tcp", "^lo");
    Service service;
    uct::MemoryDomain memory;
    for (const uct::Resource& resource : uct::Catalog({config, service, memory}).resources()) {
        EXPECT_NE(resource.device, "lo");
    }
}

TEST(NetDevices, LoopbackIsOfferedOnlyToNeighbours)
{
    const uct::IpDevices devices(ListSetting::parse("lo"), {AF_INET});
    ByteVector packed = devices.pack(1234);
    EXPECT_EQ(devices.routes_to(packed, true).at(0).socket.text(), "127.0.0.1:1234");
    expect_error(error_of([&] { devices.routes_to(packed, false); }), UCS_ERR_UNREACHABLE, {});

    append(packed, bytes_of(std::uint8_t{4}));
    append(packed, bytes_of(inet_addr("192.0.2.77"))); // Reserved for documentation.
    EXPECT_EQ(devices.routes_to(packed, true).size(), 1U);
    const uct::IpDevices any(ListSetting::parse("all"), {AF_INET});
    EXPECT_EQ(any.routes_to(packed, true).size(), 2U);
    EXPECT_EQ(any.routes_to(packed, false).at(0).socket.text(), "192.0.2.77:1234");
}

TEST(NetDevices, AFullPortRangeNamesItsSetting)
{
    const Fd taken = listen_on(SocketAddress::loopback(AF_INET, 0));
    const std::string port = std::to_string(SocketAddress::local_of(taken.get()).port());
    const ScopedVariable range("UCX_TCP_PORT_RANGE", port.c_str());
    expect_error(error_of([] { tcp4_kind.open(); }), UCS_ERR_BUSY, {port, "UCX_TCP_PORT_RANGE"});
}

TEST(WorkerAddress, GivesRoutesBestFirstAtAnyAlignment)
{
    const Stack stack("all");
    ByteVector shifted(1);
    append(shifted, stack.address());
    const Address address(shifted.data() + 1);
    EXPECT_EQ(address.identity().secret, stack.identity.secret);
    const auto routes = address.routes_from(stack.identity, stack.transports);
    ASSERT_EQ(routes.size(), 2U);
    EXPECT_STREQ(routes[0].via->component->name, "shm");
    EXPECT_STREQ(routes[1].via->component->name, "tcp");
}

TEST(WorkerAddress, EveryFlippedBitAndTruncationIsAnError)
{
    const ByteVector good = Stack("all").address();
    for (std::size_t i = 0; i < good.size(); ++i) {
        for (int bit = 0; bit < 8; ++bit) {
            ByteVector bad = good;
            bad[i] ^= std::byte{1} << bit;
            EXPECT_THROW(Address{bad.data()}, Error) << i; // As through the API: with no length.
        }
        const ByteVector cut(good.begin(), good.begin() + static_cast<std::ptrdiff_t>(i));
        EXPECT_THROW(Address(cut.data(), cut.size()), Error) << i;
    }
}

TEST(WorkerAddress, WithNoRouteEachTransportHasItsReason)
{
    Stack ours("all");
    const Address theirs(Stack("sm").address().data());
    ++ours.identity.place;
    expect_error(error_of([&] { theirs.routes_from(ours.identity, ours.transports); }),
                 UCS_ERR_UNREACHABLE,
                 {"self: the peer does not use it", "shm: the peer is on another host", "UCX_TLS"});
}

/// `packed` with another part, as a later release would pack it.
ByteVector with_part(ByteVector packed, std::uint16_t id, Bytes part)
{
    constexpr std::size_t length_offset = 12;
    packed.resize(packed.size() - sizeof(std::uint64_t));
    append(packed, bytes_of(std::array{id, static_cast<std::uint16_t>(part.size())}));
    append(packed, part);
    const auto length = static_cast<std::uint32_t>(packed.size() + sizeof(std::uint64_t));
    store(&packed[length_offset], std::array{length, ~length});
    append(packed, bytes_of(checksum(packed)));
    return packed;
}

TEST(WorkerAddress, ALaterReleaseMayAddPartsAndLengthenThem)
{
    const Stack stack("all");
    const auto routes_in = [&](const ByteVector& packed) {
        std::vector<std::string> sockets;
        for (const auto& route :
             Address(packed.data()).routes_from(stack.identity, stack.transports)) {
            sockets.push_back(route.socket.text());
        }
        return sockets;
    };
    ByteVector later = with_part(Address::pack(stack.identity, {}), 99, pattern(40, 1));
    for (const auto& [component, transport, connector] : stack.transports) {
        ByteVector part = connector->address();
        append(part, bytes_of(std::byte{})); // It ends a list of IP addresses.
        append(part, pattern(20, 2));
        later = with_part(later, component->id, part);
        later = with_part(later, 256 + component->id, pattern(7, 3));
    }
    EXPECT_EQ(routes_in(later), routes_in(stack.address()));
}

} // namespace
} // namespace weft::test
