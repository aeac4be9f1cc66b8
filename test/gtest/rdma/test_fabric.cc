// What holds on any two RDMA devices.
#include "fabric.h"
#include "gtest/api/support/threads.h"

#include <arpa/inet.h>

namespace weft::test {
namespace {

using Fabric = FabricTest;

void send_from_and_to(Pair& p, const Pages& from, const Pages& to, uint64_t seed)
{
    fill(from.bytes, seed);
    const Request receive = tag_recv(p.b, to.bytes, seed);
    EXPECT_OK(tag_send(p.ab, from.bytes, seed).wait());
    EXPECT_OK(receive.wait());
    EXPECT_TRUE(holds(to.bytes, seed)) << "round " << seed;
}

const Settings zero_copy{{"RNDV_SCHEME", "get_zcopy"}};

TEST_F(Fabric, NewPagesAtAnOldAddressAreSentAndFilled)
{
    Pair p(rc, {.settings = zero_copy});
    const Pages from(large);
    const Pages to(large);
    const Meter meter(p.a);
    for (uint64_t round = 1; round <= 20; ++round) {
        send_from_and_to(p, from, to, round);
        (round % 2 == 0 ? from : to).renew(round % 4 >= 2);
    }
    EXPECT_EQ(meter.count("rndv/get/zcopy"), 20U);
}

#ifdef WEFT_HAVE_OPENSSL

TEST_F(Fabric, IsPassedOverIfEitherSideEncrypts)
{
    const auto encrypting = [](const char* value) {
        return Options{
            .settings = {{"TLS", "rc,tcp"}, {"NET_DEVICES", "all"}, {"TCP_ENCRYPT", value}}};
    };
    for (const bool caller_asks : {true, false}) {
        const Node caller(rc, encrypting(caller_asks ? "y" : "n"));
        const Node answerer(rc, encrypting(caller_asks ? "n" : "y"));
        ucp_ep_h ep = caller.connect(answerer.address());
        EXPECT_TRUE(delivers(ep, answerer, large));
        const std::string explanation = explanation_of(ep);
        EXPECT_TRUE(contains(explanation, "transport tcp"));
        EXPECT_TRUE(contains(explanation, "  encrypted with TLS 1.3"));
        EXPECT_TRUE(
            contains(explanation, caller_asks ? "rules out RDMA" : "the peer does not use it"));
    }
    Context context;
    EXPECT_EQ(try_context(rc, {.settings = {{"TCP_ENCRYPT", "y"}}}, context), UCS_ERR_NO_DEVICE);
}

TEST_F(Fabric, HasItsHandshakeEncryptedIfOnlySocketsAre)
{
    const Pair p(rc, {.settings = {{"TCP_ENCRYPT", "sockets"}}});
    EXPECT_TRUE(delivers(p.ab, p.b, large));
    EXPECT_TRUE(contains(explanation_of(p.ab), "not encrypted, except for its handshake"));
}

#endif

using FabricThreads = FabricTest;

TEST_F(FabricThreads, NewPagesAtAnOldAddressAreSentFromTwoThreads)
{
    Pair p(rc, {.settings = zero_copy, .thread_mode = UCS_THREAD_MODE_MULTI});
    const Meter meter(p.a);
    run_threads(2, {&p.a, &p.b}, [&](unsigned thread) {
        for (uint64_t round = 1; round <= 20; ++round) {
            const Pages from(large); // The two threads take each other's addresses.
            const Pages to(large);
            send_from_and_to(p, from, to, 1000 * thread + 2 * round);
            from.renew(true);
            send_from_and_to(p, from, to, 1000 * thread + 2 * round + 1);
        }
    });
    EXPECT_EQ(meter.count("rndv/get/zcopy"), 80U);
}

TEST_F(Fabric, ATargetThatNeverProgressesIsReadAndWritten)
{
    const Node initiator(rc);
    const Node target(rc);
    const Pause pause(target);
    ucp_ep_h ep = initiator.connect(target.address());
    const Window window(target, ep, Memory::heap, large);
    for (int i = 0; i < 100; ++i) // Nobody takes these.
        EXPECT_OK(tag_send(ep, Buffer(8, 1), 1).wait());
    for (const size_t size : {size_t{8}, medium, large}) {
        Buffer back(size);
        EXPECT_OK(flushed(ep, put(ep, Buffer(size, size), window.at())));
        EXPECT_TRUE(holds(window.bytes().first(size), size));
        EXPECT_OK(get(ep, back, window.at()).wait());
        EXPECT_TRUE(holds(back, size));
    }
}

TEST_F(Fabric, RailsShareALargeTransfer)
{
    for (const unsigned rails : {2, 1}) {
        Pair p(rc, {.settings = {{"MAX_RNDV_RAILS", std::to_string(rails)},
                                 {"RNDV_SCHEME", "get_zcopy"}}});
        const std::array before{traffic_of(0), traffic_of(1)};
        EXPECT_TRUE(delivers(p.ab, p.b, 4 * mib));
        const uint64_t first = traffic_of(0) - before[0];
        const uint64_t second = traffic_of(1) - before[1];
        EXPECT_GT(first, 0U);
        EXPECT_EQ(second > first / 2 && first > second / 2, rails == 2)
            << first << " and " << second;
        EXPECT_EQ(second == 0, rails == 1);
    }
}

TEST_F(Fabric, AStaleKeyFailsOnlyItsOwnAccess)
{
    Pair p(rc);
    const Window good(p.b, p.ab, Memory::heap, 2 * large);
    Window stale(p.b, p.ab, Memory::heap, large);
    stale.unmap();
    const Buffer source(large, 1);
    const Request before = put(p.ab, source, good.at());
    const Request refused = put(p.ab, source, stale.at());
    const Request after = put(p.ab, source, good.at(large));
    EXPECT_OK(before.wait());
    EXPECT_EQ(refused.wait(), UCS_ERR_INVALID_ADDR);
    EXPECT_OK(after.wait());
    EXPECT_TRUE(holds(good.bytes().first(large), 1));
    EXPECT_TRUE(holds(good.bytes().last(large), 1));
    EXPECT_TRUE(is_blank(stale.bytes()));
    EXPECT_TRUE(delivers(p.ab, p.b));
}

/// Two workers on different devices, so that their traffic takes the link.
struct Apart {
    Apart(const Options& near, const Options& far) : a(rc, near), b(rc, far) {}

    Node a;
    Node b;
    Failures failures;
    ucp_ep_h ab = a.connect(b.address(), &failures);
};

TEST_F(Fabric, ACutLinkFailsEveryRequestThatHasWorkPosted)
{
    Apart p(on_device(0), on_device(1));
    const Window window(p.b, p.ab, Memory::heap, large);
    Buffer local(large, 1);
    ASSERT_OK(flushed(p.ab, put(p.ab, local, window.at())));
    cut();
    const auto start = std::chrono::steady_clock::now();
    const std::array requests{put(p.ab, local, window.at()), get(p.ab, local, window.at()),
                              tag_send(p.ab, local, 1),
                              tag_send_sync(p.ab, local.bytes().first(8), 2), flush(p.ab)};
    for (const Request& request : requests)
        EXPECT_EQ(request.wait(), UCS_ERR_ENDPOINT_TIMEOUT);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    printf("the requests failed after %.2f s\n", taken.count());
    settle();
    EXPECT_EQ(p.failures.count, 1);
}

TEST_F(Fabric, AnIdleEndpointNoticesACutLink)
{
    const Settings watchful{{"KEEPALIVE_INTERVAL", "1s"}, {"RC_TIMEOUT", "60ms"}};
    Apart p(on_device(0, watchful), on_device(1));
    ASSERT_TRUE(delivers(p.ab, p.b));
    cut();
    wait_until([&] { return p.failures.count != 0; });
    EXPECT_EQ(p.failures.status, UCS_ERR_ENDPOINT_TIMEOUT);
}

TEST_F(Fabric, WithNoPathTcpIsUsedIfItMayBe)
{
    cut();
    const auto options = [](unsigned device, const char* transports) {
        Options chosen = on_device(device, {{"TLS", transports}, {"RC_TIMEOUT", "8ms"}});
        chosen.settings["NET_DEVICES"] += ",lo";
        return chosen;
    };
    Apart lenient(options(0, "rc,tcp"), options(1, "rc,tcp"));
    const Meter meter(lenient.a);
    EXPECT_TRUE(delivers(lenient.ab, lenient.b));
    EXPECT_OK(flush(lenient.ab).wait()); // The message can arrive before its sender has counted it.
    EXPECT_TRUE(meter.started(tcp, "eager", small));

    const LogFile log;
    const Node logging(self, {.settings = log.settings()});
    Apart strict(options(0, "rc"), options(1, "rc"));
    wait_until([&] { return strict.failures.count != 0; });
    EXPECT_EQ(strict.failures.status, UCS_ERR_UNREACHABLE);
    EXPECT_TRUE(contains(log.text(), "no pair of RDMA ports carries traffic"));
}

TEST_F(Fabric, ManySendersShareAShortReceiveQueue)
{
    constexpr size_t count = 300;
    const Options few{.settings = {{"RC_RX_QUEUE_LEN", "16"}}};
    const Node receiver(rc, few);
    const std::array<Node, 3> senders{Node(rc, few), Node(rc, few), Node(rc, few)};
    std::vector<Transfer> sends;
    for (size_t i = 0; i < senders.size(); ++i) {
        ucp_ep_h ep = senders[i].connect(receiver.address());
        for (size_t n = 0; n < count; ++n)
            sends.push_back(sending(ep, small, i, n + 1));
    }
    for (size_t n = 0; n < count; ++n)
        for (size_t i = 0; i < senders.size(); ++i)
            ASSERT_TRUE(receiving(receiver, small, i).brings(small, n + 1));
    EXPECT_TRUE(all_succeed(sends));
}

/// The guest's script forbids TCP while these run.
class WithoutSockets : public FabricTest {
protected:
    void SetUp() override
    {
        FabricTest::SetUp();
        if (on_rdma("double"))
            GTEST_SKIP() << "there is no stand-in for librdmacm";
    }
};

/// This comes first: librdmacm keeps its devices open for good, and the kernel does not let a
/// forked child send through those of its parent.
TEST_F(WithoutSockets, APeersDeathIsNoticed)
{
    Child child([](const Channel& parent) {
        const Node node(rc, on_device(1));
        const pid_t heir = fork(); // It must not hide the death.
        if (heir != 0)
            parent.send(node.address());
        is_readable(parent.descriptor(), deadline + deadline);
        _exit(0);
    });
    const Node node(rc, on_device(0));
    Failures failures;
    ASSERT_OK(flush(node.connect(child.receive(), &failures)).wait());
    child.kill();
    wait_until([&] { return failures.count != 0; });
    EXPECT_EQ(failures.status, UCS_ERR_CONNECTION_RESET);
}

TEST_F(WithoutSockets, WorkersConnectThroughLibrdmacm)
{
    for (const char* ways : {"rdmacm", "tcp,rdmacm"}) {
        Apart p(on_device(0, {{"RC_WIREUP", ways}}), on_device(1, {{"RC_WIREUP", ways}}));
        EXPECT_TRUE(delivers(p.ab, p.b, small)) << ways;
        EXPECT_TRUE(delivers(p.ab, p.b, large)) << ways;
    }
}

/// The listener is on the wildcard address, of which UCX_NET_DEVICES leaves it one rail.
TEST_F(WithoutSockets, AClientReachesAListenerOnlyOnItsDevice)
{
    const Node server(rc, on_device(1));
    const Node client(rc, on_device(0));
    sockaddr_in address{AF_INET, htons(4791), {}, {}};
    const ucs_sock_addr_t place{reinterpret_cast<sockaddr*>(&address), sizeof address};
    ucp_ep_h accepted = nullptr;
    ucp_listener_params_t listening{};
    listening.field_mask =
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
    listening.sockaddr = place;
    listening.accept_handler = {[](ucp_ep_h ep, void* arg) { *static_cast<ucp_ep_h*>(arg) = ep; },
                                &accepted};
    ucp_listener_h listener = nullptr;
    must(ucp_listener_create(server.worker(), &listening, &listener));
    ucp_ep_params_t calling{};
    calling.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    calling.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    calling.sockaddr = place;

    Failures failures;
    ucp_ep_params_t astray = calling;
    failures.watch(astray);
    address.sin_addr.s_addr = inet_addr("198.18.0.1");
    EXPECT_EQ(flush(client.connect(astray)).wait(), UCS_ERR_NOT_CONNECTED);
    ASSERT_EQ(accepted, nullptr);

    address.sin_addr.s_addr = inet_addr("198.18.0.2");
    ucp_ep_h ep = client.connect(calling);
    wait_until([&] { return accepted != nullptr; });
    const Meter meter(server);
    EXPECT_TRUE(streams(accepted, ep));
    EXPECT_TRUE(meter.started(rc, "eager", small));
    ucp_listener_destroy(listener);
}

} // namespace
} // namespace weft::test
