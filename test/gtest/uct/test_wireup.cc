// How two workers find each other: transport names, devices, addresses and the handshake.
#include "support.h"

#include "ucs/base/text.h"
#include "uct/base/dial.h"
#include "uct/base/ip_devices.h"
#include "uct/base/settings.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <poll.h>

#include <future>

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using uct::Address;
using uct::Answer;
using uct::Dial;

void expect_error(const Error& error, Status status, std::initializer_list<std::string_view> texts)
{
    EXPECT_EQ(error.status(), status) << error.what();
    for (const std::string_view text : texts) {
        EXPECT_TRUE(mentions(error, text)) << "no '" << text << "' in: " << error.what();
    }
}

/// The transports of a context with these settings, and one worker's.
struct Stack {
    explicit Stack(const char* transports, const char* devices = "lo")
        : config(read(transports, devices)), catalog({config, service, memory})
    {}

    static Config read(const char* transports, const char* devices)
    {
        Config config = Config::read(uct::setting_tables());
        config.modify("TLS", transports);
        config.modify("NET_DEVICES", devices);
        return config;
    }

    std::string names() const
    {
        std::vector<std::string> all;
        for (const uct::Resource& resource : catalog.resources()) {
            const bool copies = resource.detail.find("cross-process") != std::string::npos;
            all.push_back(resource.transport + (copies ? "+cma" : ""));
        }
        return join(all, " ");
    }

    ByteVector address() const { return Address::pack(identity, transports); }

    Config config;
    Service service;
    uct::MemoryDomain memory;
    uct::Catalog catalog;
    uct::Identity identity = uct::Identity::create();
    std::vector<uct::OpenTransport> transports = catalog.open({identity.uid, nullptr});
};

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

/// A listening socket on loopback that says only what a test has it say.
struct Impostor {
    SocketAddress address() const { return SocketAddress::local_of(listener.get()); }

    Fd answer(Bytes words) const
    {
        EXPECT_TRUE(wait_for(listener.get(), POLLIN, patience.count()));
        Fd socket(accept(listener.get(), nullptr, nullptr));
        uct::send_record(socket.get(), words);
        return socket;
    }

    Fd listener = listen_on(SocketAddress::loopback(AF_INET, 0));
};

/// A worker that calls, and one whose acceptor gives the answers in `script` before it accepts.
class HandshakeThreads : public testing::TestWithParam<const char*> {
protected:
    HandshakeThreads()
    {
        const Service::Lock held = server.service.lock();
        acceptor = std::make_unique<uct::Acceptor>(
            server.service, server.transports[0].transport->listeners().at(0), server.identity.uid,
            server.identity.secret, [this](uct::ConnRequest knock) { on_knock(std::move(knock)); });
    }

    ~HandshakeThreads() override
    {
        hang_up();
        const Service::Lock held = server.service.lock();
        acceptor.reset();
    }

    void on_knock(uct::ConnRequest knock)
    {
        EXPECT_EQ(knock.intent().ticket, 77U);
        EXPECT_EQ(Address(knock.address().data()).identity().uid, client.identity.uid);
        const std::size_t turn = knocks++;
        if (turn < script.size()) {
            knock.refuse(script[turn]);
        } else {
            accepted.push_back(knock.accept(*server.transports[0].transport).link);
            after_accepting();
        }
    }

    void dial()
    {
        hang_up();
        promise = {};
        const Service::Lock held = client.service.lock();
        dialling = std::make_unique<Dial>(
            client.service, call, [this](Dial::Outcome end) { promise.set_value(std::move(end)); });
    }

    void hang_up()
    {
        const Service::Lock held = client.service.lock();
        dialling.reset();
    }

    Dial::Outcome outcome()
    {
        std::future<Dial::Outcome> future = promise.get_future();
        if (future.wait_for(patience) != std::future_status::ready) {
            throw Error(UCS_ERR_TIMED_OUT, "the dial never ended");
        }
        return future.get();
    }

    Error failure() { return outcome().error.value_or(Error(UCS_OK, "no error")); }

    void expect_link()
    {
        const Dial::Outcome end = outcome();
        EXPECT_TRUE(end.connection.link) << end.error.value_or(Error(UCS_OK, "crossed")).what();
    }

    /// A connection to the acceptor whose greeting has been read.
    Fd visit() const
    {
        Fd socket(::socket(good.socket.family(), SOCK_STREAM, 0));
        EXPECT_EQ(connect(socket.get(), good.socket.get(), good.socket.size()), 0);
        uct::RecordReader reader;
        EXPECT_TRUE(eventually([&] { return reader.has(socket, sizeof(uct::Greeting)); }));
        return socket;
    }

    Stack server{GetParam()};
    Stack client{GetParam()};
    uct::Route good =
        Address(server.address().data()).routes_from(client.identity, client.transports).at(0);
    Dial::Call call{{good},
                    server.identity.uid,
                    server.identity.secret,
                    {client.identity.uid, 0, 77, 0},
                    client.address(),
                    patience};
    std::vector<Answer> script;
    std::function<void()> after_accepting = [] {};
    std::atomic<std::size_t> knocks = 0;
    std::vector<std::unique_ptr<uct::Link>> accepted;
    std::promise<Dial::Outcome> promise;
    std::unique_ptr<uct::Acceptor> acceptor;
    std::unique_ptr<Dial> dialling;
    Impostor impostor;
};

TEST_P(HandshakeThreads, AWrongSecretNeverKnocks)
{
    ++call.secret[1];
    dial();
    expect_error(failure(), UCS_ERR_REJECTED, {"secret", good.socket.text()});
    EXPECT_EQ(knocks, 0U);
}

TEST_P(HandshakeThreads, AnotherWorkerIsNotSpokenTo)
{
    ++call.peer;
    dial();
    expect_error(failure(), UCS_ERR_UNREACHABLE, {"another worker"});
    EXPECT_EQ(knocks, 0U);
}

TEST_P(HandshakeThreads, EachAnswerReachesTheCaller)
{
    {
        const Service::Lock held = server.service.lock();
        script = {Answer::rejected, Answer::crossed, Answer::later, Answer::later};
    }
    dial();
    expect_error(failure(), UCS_ERR_REJECTED, {"rejected"});
    dial();
    const Dial::Outcome crossed = outcome();
    EXPECT_FALSE(crossed.error || crossed.connection.link);
    dial();
    expect_link();
    EXPECT_EQ(knocks, 5U);
}

TEST_P(HandshakeThreads, ARejectedCallTriesNoOtherRoute)
{
    {
        const Service::Lock held = server.service.lock();
        script = {Answer::rejected};
    }
    call.routes = {good, good};
    dial();
    expect_error(failure(), UCS_ERR_REJECTED, {"rejected"});
    EXPECT_EQ(knocks, 1U);
}

TEST_P(HandshakeThreads, AProbeFindsACallerGoneThatNeverMadeItsLink)
{
    std::atomic<bool> is_gone = false;
    {
        const Service::Lock held = server.service.lock();
        after_accepting = [&] { // It keeps the service from noticing.
            is_gone = eventually([&] { return !accepted.back()->probe_peer(); });
        };
    }
    call.routes = {{nullptr, good}};
    dial();
    EXPECT_FALSE(outcome().connection.link);
    const Service::Lock held = server.service.lock();
    EXPECT_TRUE(is_gone);
}

TEST_P(HandshakeThreads, AWrongVersionIsNamedWithOurs)
{
    call.routes = {{good.via, {impostor.address()}}};
    dial();
    const Fd socket = impostor.answer(bytes_of(uct::Greeting{uct::wire_magic, 999, call.peer, 1}));
    expect_error(failure(), UCS_ERR_UNSUPPORTED,
                 {"version 999", format("version %u", uct::wire_version)});
}

TEST_P(HandshakeThreads, JunkOrACutOffGreetingFailsTheCall)
{
    call.routes = {{good.via, {impostor.address()}}};
    dial();
    const Fd socket = impostor.answer(pattern(100, 1));
    expect_error(failure(), UCS_ERR_UNREACHABLE, {"not Weft"});
    dial();
    impostor.answer(bytes_of(uct::wire_magic));
    expect_error(failure(), UCS_ERR_CONNECTION_RESET, {"closed the connection"});
}

TEST_P(HandshakeThreads, AVerdictWithoutProofIsNotBelieved)
{
    call.routes = {{good.via, {impostor.address()}}};
    ByteVector words;
    append(words, bytes_of(uct::Greeting{uct::wire_magic, uct::wire_version, call.peer, 1}));
    append(words, bytes_of(uct::ConnReply{Answer::accepted, {}, 1}));
    dial();
    const Fd socket = impostor.answer(words);
    expect_error(failure(), UCS_ERR_REJECTED, {"secret"});
}

TEST_P(HandshakeThreads, SilenceTimesOut)
{
    call.routes = {{good.via, {impostor.address()}}};
    call.peer = 0; // A known worker on this host is waited for without limit.
    call.timeout = 1ms;
    dial();
    expect_error(failure(), UCS_ERR_ENDPOINT_TIMEOUT, {"UCX_CONNECT_TIMEOUT"});
}

TEST_P(HandshakeThreads, AHostThatVanishesBeforeItsVerdictTimesOut)
{
    call.routes = {{good.via, {impostor.address()}}};
    call.timeout = 1s;
    dial();
    const Fd socket =
        impostor.answer(bytes_of(uct::Greeting{uct::wire_magic, uct::wire_version, call.peer, 1}));
    ASSERT_TRUE(wait_for(socket.get(), POLLIN, patience.count()));
    sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
    const sock_fprog filter{1, &drop_all};
    ASSERT_EQ(setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);
    expect_error(failure(), UCS_ERR_ENDPOINT_TIMEOUT, {impostor.address().text()});
}

TEST_P(HandshakeThreads, DecoysDoNotHideAGoodRoute)
{
    const Fd refusing = open_socket(AF_INET);
    bind_socket(refusing, SocketAddress::loopback(AF_INET, 0));
    const Impostor silent;
    call.routes = {{good.via, {SocketAddress::local_of(refusing.get())}},
                   {good.via, {impostor.address()}},
                   {good.via, {silent.address()}},
                   good};
    dial();
    const Fd socket = impostor.answer(pattern(100, 1));
    expect_link();
    EXPECT_EQ(knocks, 1U);
}

TEST_P(HandshakeThreads, BadCallersCostOnlyTheirOwnConnection)
{
    uct::Hello oversized{};
    oversized.magic = uct::wire_magic;
    oversized.address_length = UINT32_MAX;
    const ByteVector junk = pattern(1000, 1);
    for (const Bytes words : {Bytes(junk), bytes_of(oversized)}) {
        const Fd socket = visit();
        uct::send_record(socket.get(), words);
        EXPECT_TRUE(eventually([&] { return has_hung_up(socket.get()); }));
    }
    uct::send_record(visit().get(), bytes_of(uct::wire_magic));
    dial();
    expect_link();
    EXPECT_EQ(knocks, 1U);
}

TEST_P(HandshakeThreads, ACrowdOfSilentCallersIsDropped)
{
    std::vector<Fd> crowd(128);
    std::generate(crowd.begin(), crowd.end(), [&] { return visit(); });
    dial();
    expect_link();
}

INSTANTIATE_TEST_SUITE_P(, HandshakeThreads, testing::Values("shm", "tcp"),
                         [](const auto& info) { return std::string(info.param); });

} // namespace
} // namespace weft::test
