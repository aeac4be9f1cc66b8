// Callers that are not peers. Every socket here is one that the test's own worker opened.
#include "sandbox.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <list>

namespace weft::test {
namespace {

constexpr size_t greeting_size = 24;
constexpr size_t max_handshakes = 128;

struct Port {
    int type = 0;
    sockaddr_storage address{};
    socklen_t length = sizeof address;

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }
};

std::vector<Port> ports_among(const std::vector<int>& descriptors, int type)
{
    std::vector<Port> ports;
    for (const int fd : descriptors) {
        Port port;
        socklen_t length = sizeof port.type;
        if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &port.type, &length) == 0 && port.type == type &&
            getsockname(fd, reinterpret_cast<sockaddr*>(&port.address), &port.length) == 0)
            ports.push_back(port);
    }
    return ports;
}

Port port_at(uint16_t number)
{
    Port port{SOCK_STREAM, {}, sizeof(sockaddr_in)};
    reinterpret_cast<sockaddr_in&>(port.address) = loopback(number);
    return port;
}

/// A socket that speaks no protocol but what the test has it say.
class Raw : public Descriptor {
public:
    using Descriptor::Descriptor;

    explicit Raw(const Port& port) : Descriptor(socket(port.address.ss_family, port.type, 0))
    {
        must_syscall(connect(get(), port.get(), port.length));
    }

    void say(std::string_view words) const
    {
        send(get(), words.data(), words.size(), MSG_NOSIGNAL);
    }

    /// Empty once the other side has hung up.
    std::string hear() const
    {
        wait_until([this] { return is_readable(get(), 1ms); });
        std::string words(64 * kib, '\0');
        words.resize(std::max<ssize_t>(recv(get(), words.data(), words.size(), 0), 0));
        return words;
    }

    void await_hang_up() const
    {
        while (!hear().empty()) {
        }
    }
};

/// Where a client is sent in place of a listener.
struct Impostor {
    Impostor()
    {
        Port port = port_at(0);
        must_syscall(bind(listener.get(), port.get(), port.length));
        must_syscall(listen(listener.get(), 1));
        const Port bound = ports_among({listener.get()}, SOCK_STREAM).at(0);
        number = ntohs(reinterpret_cast<const sockaddr_in&>(bound.address).sin_port);
    }

    Raw answer() const
    {
        wait_until([this] { return is_readable(listener.get()); });
        return Raw(accept(listener.get(), nullptr, nullptr));
    }

    Descriptor listener{socket(AF_INET, SOCK_STREAM, 0)};
    uint16_t number = 0;
};

std::string junk(size_t size)
{
    std::string bytes(size, '\0');
    fill(bytes_at(bytes.data(), size), size);
    return bytes;
}

/// A worker with every kind of port open, and a true peer that connects when it is told to.
class Strangers : public TransportTest {
protected:
    static void be_friend(const Channel& channel)
    {
        const Node node(GetParam());
        ucp_ep_h ep = node.connect(channel.receive());
        channel.send();
        EXPECT_OK(sending(ep, large, 1, 1).wait());
    }

    void expect_friend_to_get_through()
    {
        true_peer.send(node.address());
        true_peer.receive();
        EXPECT_TRUE(receiving(node, large, 1).brings(large, 1));
        EXPECT_TRUE(true_peer.succeeds());
        EXPECT_EQ(server.waiting(), 0U);
    }

    Child true_peer{be_friend};
    const std::vector<int> before = list_descriptors();
    const Node node{GetParam()};
    const Server server{node};
    const std::vector<int> own = descriptors_since(before);
    const std::vector<Port> ports = ports_among(own, SOCK_STREAM);
};

TEST_P(Strangers, JunkAndCutOffHandshakesCostOnlyTheirOwnConnection)
{
    ASSERT_GE(ports.size(), 2U);
    for (const Port& port : ports) {
        const std::string magic = Raw(port).hear().substr(0, 4);
        const std::string unproved = magic + std::string(4, '\0') + junk(200);
        for (const std::string& words : {junk(200), junk(100'000), magic + junk(200), unproved}) {
            const Raw stranger(port);
            stranger.say(words);
            stranger.await_hang_up();
        }
        for (size_t length = 0; length < 120; length += 7)
            Raw(port).say(unproved.substr(0, length));
    }
    for (const Port& port : ports_among(own, SOCK_DGRAM))
        for (const size_t size : {0, 8, 1000})
            Raw(port).say(junk(size));
    wait_until([&] { return descriptors_since(before).size() == own.size(); });
    expect_friend_to_get_through();
}

TEST_P(Strangers, ASilentCrowdIsBoundedAndKeepsNobodyOut)
{
    std::list<Raw> crowd;
    for (const Port& port : ports)
        for (size_t i = 0; i < max_handshakes + 50; ++i)
            crowd.emplace_back(port);
    for (const Raw& stranger : crowd) {
        EXPECT_FALSE(stranger.hear().empty());
        ASSERT_LE(open_descriptors(),
                  1 + before.size() + own.size() + crowd.size() + max_handshakes * ports.size());
    }
    expect_friend_to_get_through();
}

TEST_P(Strangers, APeerThatWasDroppedForBeingStoppedDialsAgain)
{
    const auto host = [](const Channel& channel) {
        const std::vector<int> before = list_descriptors();
        const Node node(GetParam());
        const Port port = ports_among(descriptors_since(before), SOCK_STREAM).at(0);
        channel.send(node.address());
        compute_until_told(channel);
        std::list<Raw> crowd;
        while (crowd.size() < max_handshakes)
            crowd.emplace_back(port);
        crowd.front().await_hang_up(); // The stopped caller came earlier.
        channel.send();
        EXPECT_TRUE(receiving(node, large, 1).brings(large, 1));
    };
    Child answerer(host);
    const std::string address = answerer.receive();
    stop(answerer);
    true_peer.send(address);
    true_peer.receive();
    stop(true_peer);
    resume(answerer);
    meet(answerer);
    resume(true_peer);
    EXPECT_TRUE(true_peer.succeeds());
    EXPECT_TRUE(answerer.succeeds());
}

INSTANTIATE_OVER(Strangers, remote_transports);

using Silence = ApiTest;

TEST_F(Silence, IsHungUpOnAtEveryPort)
{
    const std::vector<int> before = list_descriptors();
    const Node node(whatever_is_best);
    const Server server(node);
    std::list<Raw> silent;
    for (const Port& port : ports_among(descriptors_since(before), SOCK_STREAM))
        silent.emplace_back(port);
    EXPECT_EQ(silent.size(), 3U);
    const Clock::time_point start = Clock::now();
    for (const Raw& stranger : silent)
        stranger.await_hang_up();
    note_time("life of a silent connection", start);
}

constexpr const char* password = "correct horse battery staple";

Options with_secret(const char* secret)
{
    Options options{.settings = {{"LISTENER_SECRET", secret}}};
    if (*secret == 0) // Even where the whole suite is encrypted, which takes a secret.
        options.settings["TCP_ENCRYPT"] = "n";
    return options;
}

using Listeners = TransportTest;

TEST_P(Listeners, TakeOnlyClientsWithTheirSecret)
{
    Child owner([](const Channel& channel) {
        Failures failures;
        const Node node(GetParam(), with_secret(password));
        Server server(node);
        channel.send(std::to_string(server.port()));
        channel.receive();
        EXPECT_EQ(server.waiting(), 0U);
        channel.send();
        server.accept(failures);
        EXPECT_TRUE(receiving(node, large, 1).brings(large, 1));
    });
    const auto port = static_cast<uint16_t>(std::stoul(owner.receive()));
    Failures failures;
    for (const char* wrong : {"", "correct horse battery stapl", "Correct horse battery staple"}) {
        const Node client(GetParam(), with_secret(wrong));
        EXPECT_EQ(flush(dial(client, port, failures)).wait(), UCS_ERR_REJECTED);
    }
    meet(owner);
    const Node client(GetParam(), with_secret(password));
    EXPECT_OK(sending(dial(client, port, failures), large, 1, 1).wait());
    EXPECT_TRUE(used_only(client, GetParam()));
    EXPECT_TRUE(owner.succeeds());
}

INSTANTIATE_OVER(Listeners, remote_transports);

using Handshake = ApiTest;

TEST_F(Handshake, ShowsNoSecretAndCannotBeReplayed)
{
    if (is_encrypted_run())
        GTEST_SKIP() << "it relays a clear handshake; ../uct/test_relayed.cc replays one under TLS";
    Failures failures;
    const Node owner(tcp, with_secret(password));
    const Server server(owner);
    const Node client(tcp, with_secret(password));
    const Impostor relay;
    dial(client, relay.number, failures);
    const Raw down = relay.answer();
    const Raw up(port_at(server.port()));
    down.say(up.hear());
    const std::string hello = down.hear();
    up.say(hello);
    wait_until([&] { return server.waiting() == 1; });

    EXPECT_FALSE(contains(hello, "horse"));
    EXPECT_FALSE(contains(hello, client.address().substr(24, 16))) << "the worker's own secret";
    const Raw replay(port_at(server.port()));
    EXPECT_EQ(replay.hear().size(), greeting_size);
    replay.say(hello);
    replay.await_hang_up();
    settle();
    EXPECT_EQ(server.waiting(), 1U);
}

TEST_F(Handshake, SecretIsNotPrintedWithTheSettings)
{
    const Config config = read_config(with_secret(password).settings);
    const std::string text =
        printed([&](FILE* to) { ucp_config_print(config.get(), to, "", UCS_CONFIG_PRINT_CONFIG); });
    EXPECT_TRUE(contains(text, "\n# UCX_LISTENER_SECRET=(hidden)\n"));
    EXPECT_FALSE(contains(text, "horse"));
}

/// Greetings and addresses both have the version in their second word.
std::string of_version_99(std::string bytes)
{
    const uint32_t version = 99;
    memcpy(&bytes.at(4), &version, sizeof version);
    return bytes;
}

TEST_F(Handshake, RefusesAnotherWireVersionAndNamesBoth)
{
    in_own_process([] {
        const Descriptor log(memfd_create("log", 0));
        const std::string file = "/proc/self/fd/" + std::to_string(log.get());
        Failures failures;
        const Node node(tcp, {.settings = {{"LOG_FILE", file}, {"LOG_LEVEL", "diag"}}});
        const Server server(node);
        const Impostor newer;
        const Request request = flush(dial(node, newer.number, failures));
        const Raw socket = newer.answer();
        socket.say(of_version_99(Raw(port_at(server.port())).hear()));
        EXPECT_EQ(request.wait(), UCS_ERR_UNSUPPORTED);

        const std::string address = of_version_99(node.address());
        const ucp_ep_params_t params = endpoint_to(address);
        ucp_ep_h ep = nullptr;
        EXPECT_EQ(ucp_ep_create(node.worker(), &params, &ep), UCS_ERR_UNSUPPORTED);

        std::string text(64 * kib, '\0');
        text.resize(must_syscall(pread(log.get(), text.data(), text.size(), 0)));
        const std::vector<std::string> lines = lines_of(text);
        EXPECT_EQ(std::count_if(lines.begin(), lines.end(),
                                [](const std::string& line) {
                                    return contains(line, "version 99 and this process version 7");
                                }),
                  2)
            << text;
    });
}

TEST_F(Handshake, KeepsTheClientsSocketIfItCannotBeCalledBack)
{
    Child client([](const Channel& channel) {
        Failures failures;
        const Node node(whatever_is_best, quiet);
        forbid({SYS_memfd_create});
        ucp_ep_h ep = dial(node, static_cast<uint16_t>(std::stoul(channel.receive())), failures);
        EXPECT_OK(sending(ep, small, 1, 1).wait());
        EXPECT_TRUE(receiving(node, large, 2).brings(large, 2));
    });
    Failures failures;
    const Node node(whatever_is_best);
    Server server(node);
    client.send(std::to_string(server.port()));
    EXPECT_OK(sending(server.accept(failures), large, 2, 2).wait());
    EXPECT_TRUE(receiving(node, small, 1).brings(small, 1));
    EXPECT_TRUE(used_only(node, tcp));
    EXPECT_TRUE(client.succeeds());
}

} // namespace
} // namespace weft::test
