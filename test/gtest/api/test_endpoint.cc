// How endpoints connect, close and fail.
#include "support/am.h"
#include "support/process.h"

#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <set>

namespace weft::test {
namespace {

/// NIXL takes only these statuses to mean that a peer has gone.
bool is_disconnect(ucs_status_t status)
{
    return std::set{UCS_ERR_NOT_CONNECTED, UCS_ERR_CONNECTION_RESET, UCS_ERR_ENDPOINT_TIMEOUT,
                    UCS_ERR_CANCELED}
        .contains(status);
}

void expect_one_disconnect(const Failures& failures)
{
    wait_until([&] { return failures.count > 0; });
    settle();
    EXPECT_EQ(failures.count, 1);
    EXPECT_PRED1(is_disconnect, failures.status);
}

/// Operations that cannot complete unless the peer acts.
class Stranded {
public:
    explicit Stranded(ucp_ep_h ep)
    {
        requests_.push_back(tag_send(ep, from_, 1));
        requests_.push_back(am_send(ep, am_id, {}, from_));
        requests_.push_back(stream_recv(ep, to_));
        if (!on_openucx()) // It has no synchronous send with error handling.
            requests_.push_back(tag_send_sync(ep, from_.bytes().first(small), 1));
        settle();
        for (const Request& request : requests_)
            EXPECT_FALSE(request.done());
    }

    void expect_all_to_end(bool (*is_expected)(ucs_status_t)) const
    {
        for (const Request& request : requests_)
            EXPECT_PRED1(is_expected, request.wait());
        settle();
    }

private:
    Buffer from_{large, 1};
    Buffer to_{small};
    std::vector<Request> requests_;
};

/// Repeats `cycle`, which must leave no descriptor open beyond those of its first runs.
void expect_flat_descriptors(const std::function<void()>& cycle)
{
    cycle();
    settle();
    const size_t baseline = open_descriptors();
    for (int round = 0; round < 40; ++round)
        cycle();
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= baseline; }))
        << open_descriptors() << " descriptors, from " << baseline;
}

using Endpoints = TransportTest;
INSTANTIATE_OVER(Endpoints, remote_transports);

TEST_P(Endpoints, NormalCloseDeliversEverythingThatWasQueued)
{
    const Node a(GetParam());
    const Node b(GetParam());
    ucp_ep_h ep = a.connect(b.address());
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    for (size_t i = 0; i < 400; ++i) {
        receives.push_back(receiving(b, medium, i));
        sends.push_back(sending(ep, medium, i, i));
    }
    EXPECT_OK(close_endpoint(ep).wait());
    const Pause sender_has_moved_on(a);
    for (size_t i = 0; i < sends.size(); ++i) {
        ASSERT_OK(sends[i].request.status()) << i;
        ASSERT_TRUE(receives[i].brings(medium, i)) << i;
    }
}

TEST_P(Endpoints, NormalCloseLeavesThePeersEndpointUsable)
{

    Pair p(GetParam(), {.handle_errors = true});
    EXPECT_OK(close_endpoint(p.ab).wait());
    settle();
    for (const size_t size : sizes_of_each_protocol)
        EXPECT_TRUE(delivers(p.ba, p.a, size));
    EXPECT_OK(close_endpoint(p.ba).wait());
    EXPECT_EQ(p.ab_failures.count + p.ba_failures.count, 0);
}

TEST_P(Endpoints, NormalCloseNeedsNoAcknowledgementAndLosesNoWrite)
{
    SKIP_ON_OPENUCX("waits for the target");
    Pair p(GetParam());
    const Window window(p.b, p.ab, Memory::heap, 8);
    uint64_t operand = 5;
    std::optional<Pause> target_is_busy(p.b);
    EXPECT_OK(atomic(p.ab, UCP_ATOMIC_OP_ADD, bytes_of(operand), window.at()).wait());
    EXPECT_OK(close_endpoint(p.ab).wait());
    target_is_busy.reset();
    settle();
    EXPECT_EQ(window.word(), operand);
}

TEST_P(Endpoints, WorkerFlushSucceedsWhileThePeerHangsUpOnAClosedEndpoint)
{
    const Node a(GetParam());
    const Node b(GetParam());
    ucp_ep_h ep = a.connect(b.address());
    const Window window(b, ep, Memory::heap, 8);
    uint64_t operand = 5;
    EXPECT_OK(atomic(ep, UCP_ATOMIC_OP_ADD, bytes_of(operand), window.at()).wait());
    EXPECT_OK(close_endpoint(ep).wait());
    {
        const Pause initiator_is_busy(a);
        settle();
    }
    EXPECT_OK(flush(a).wait());
    EXPECT_EQ(window.word(), operand);
}

TEST_P(Endpoints, ForcedCloseCancelsItsOwnRequests)
{
    Pair p(GetParam(), {.handle_errors = true});
    const Pause peer_is_busy(p.b);
    const Stranded stranded(p.ab);
    EXPECT_OK(close_endpoint(p.ab, UCP_EP_CLOSE_FLAG_FORCE).wait());
    stranded.expect_all_to_end([](ucs_status_t status) { return status == UCS_ERR_CANCELED; });
    EXPECT_EQ(p.ab_failures.count, 0);
    p.ba = nullptr; // Left to the worker's destruction.
}

TEST_P(Endpoints, ForcedCloseFailsThePeerOnce)
{

    Pair p(GetParam(), {.handle_errors = true});
    const Keeper keeper(p.a);
    const Stranded stranded(p.ba);
    EXPECT_OK(
        Request(ucp_ep_close_nb(std::exchange(p.ab, nullptr), UCP_EP_CLOSE_MODE_FORCE)).wait());
    stranded.expect_all_to_end(is_disconnect);
    expect_one_disconnect(p.ba_failures);
    EXPECT_EQ(sending(p.ba, small, 1, 1).wait(), p.ba_failures.status);
    EXPECT_TRUE(delivers(p.b.connect(p.a.address()), p.a));
}

/// Answers wire-up and one message, and then does nothing until it is killed.
std::function<void(const Channel&)> doomed_peer(const Transport& transport)
{
    return [=](const Channel& parent) {
        const Node node(transport, {.handle_errors = true});
        Failures failures;
        parent.send(node.address());
        ucp_ep_h ep = node.connect(parent.receive(), &failures);
        const Transfer offered = sending(ep, large, 2, 2);
        parent.receive();
        const Pause busy(node);
        parent.send();
        parent.receive();
    };
}

class KilledPeer : public TransportTest {
protected:
    KilledPeer()
    {
        peer.send(node.address());
        must(sending(ep, small, 1, 1).wait());
        await_arrival(node, 2);
        must(flush(ep).wait());
        peer.send();
        peer.receive();
    }

    Child peer{doomed_peer(GetParam())};
    Failures failures;
    Node node{GetParam(), {.features = wakeup_features, .handle_errors = true}};
    ucp_ep_h ep = node.connect(peer.receive(), &failures);
};
INSTANTIATE_OVER(KilledPeer, remote_transports);

TEST_P(KilledPeer, FailsTheEndpointOnceAndEndsEveryRequestTiedToIt)
{
    const Stranded stranded(ep);
    const Transfer not_tied = receiving(node, small, 3);
    peer.kill();
    stranded.expect_all_to_end(is_disconnect);
    expect_one_disconnect(failures);
    EXPECT_PRED1(is_disconnect, sending(ep, small, 1, 1).wait());
    EXPECT_ERROR(flush(ep).wait());
    EXPECT_OK(close_endpoint(ep, UCP_EP_CLOSE_FLAG_FORCE).wait());
    EXPECT_FALSE(not_tied.request.done());
    ucp_request_cancel(node.worker(), not_tied.request.handle());
    EXPECT_EQ(failures.count, 1);
}

TEST_P(KilledPeer, EndsSendsThatWereWaitingForRoom)
{
    const Buffer payload(medium, 1);
    std::vector<Request> sends(3000);
    for (Request& request : sends)
        request = tag_send(ep, payload, 1);
    const Request flushing = flush(ep);
    settle();
    ASSERT_FALSE(sends.back().done());
    peer.kill();
    EXPECT_PRED1(is_disconnect, sends.back().wait());
    EXPECT_PRED1(is_disconnect, flushing.wait());
    for (const Request& request : sends)
        request.wait();
    expect_one_disconnect(failures);
}

TEST_P(KilledPeer, FailsTheReceiveOfARendezvousThatItOffered)
{
    const Probe offer = claim(node, 2);
    peer.kill();
    expect_one_disconnect(failures);
    EXPECT_ERROR(tag_msg_recv(node, Buffer(large), offer.message).wait());
}

TEST_P(KilledPeer, WakesASleepingWorker)
{
    peer.kill();
    sleep_until(node, [&] { return failures.count > 0; });
    EXPECT_PRED1(is_disconnect, failures.status);
}

TEST_P(Endpoints, SimultaneousConnectsLeaveOneDescriptorEach)
{
    if (GetParam() == shm) {
        SKIP_ON_OPENUCX("does not hold one descriptor for a local peer");
    }
    const Node a(GetParam());
    const Node b(GetParam());
    const Node third(GetParam()); // Brings into being whatever a first connection needs.
    ASSERT_TRUE(delivers(a.connect(third.address()), third));
    ASSERT_TRUE(delivers(b.connect(third.address()), third));
    settle();
    const size_t baseline = open_descriptors();

    const std::array addresses{b.address(), a.address()};
    ucp_ep_h ab = a.connect(addresses[0]);
    ucp_ep_h ba = b.connect(addresses[1]);
    const Transfer to_b = sending(ab, small, 1, 1);
    const Transfer to_a = sending(ba, small, 1, 2);
    EXPECT_TRUE(receiving(b, small, 1).brings(small, 1));
    EXPECT_TRUE(receiving(a, small, 1).brings(small, 2));
    EXPECT_TRUE(streams(ab, ba));
    EXPECT_TRUE(eventually([&] { return open_descriptors() == baseline + 2; }))
        << open_descriptors() << " descriptors, from " << baseline;
}

TEST_P(Endpoints, DescriptorsStayFlatOverConnectAndCloseCycles)
{

    const Node a(GetParam());
    const Node b(GetParam());
    for (const bool both_ways : {false, true})
        expect_flat_descriptors([&] {
            std::vector eps{a.connect(b.address())};
            if (both_ways)
                eps.push_back(b.connect(a.address()));
            EXPECT_TRUE(delivers(eps[0], b));
            for (ucp_ep_h& ep : eps)
                EXPECT_OK(close_endpoint(ep).wait());
        });
}

TEST_P(Endpoints, DescriptorsStayFlatWhenReplyEndpointsAreNeverClosed)
{
    SKIP_ON_OPENUCX("keeps a reply endpoint's connection until the worker is destroyed");
    const Node client(GetParam());
    const Node server(GetParam());
    Inbox inbox(server);
    ucp_ep_h reply_ep = nullptr;
    expect_flat_descriptors([&] {
        ucp_ep_h ep = client.connect(server.address());
        const Params with_reply = Params().flags(UCP_AM_SEND_FLAG_REPLY);
        EXPECT_OK(am_send(ep, am_id, {}, Buffer(small, 1), with_reply).wait());
        reply_ep = inbox.take().call.reply_ep;
        EXPECT_TRUE(delivers(reply_ep, client));
        EXPECT_OK(close_endpoint(ep).wait());
    });
    settle();
    EXPECT_PRED1(is_disconnect, sending(reply_ep, small, 1, 1).wait());
    EXPECT_OK(close_endpoint(reply_ep).wait());
}

TEST_P(Endpoints, DescriptorsStayFlatOverTheLivesOfWorkers)
{
    expect_flat_descriptors([&] {
        const Node a(GetParam());
        const Node b(GetParam());
        ucp_ep_h ep = a.connect(b.address());
        const Window window(b, ep, Memory::allocated, small);
        EXPECT_OK(flushed(ep, put(ep, Buffer(small, 1), window.at())));
    });
}

/// A socket address on the loopback device.
struct Loopback {
    explicit Loopback(int family)
    {
        storage.ss_family = family;
        if (family == AF_INET)
            reinterpret_cast<sockaddr_in&>(storage).sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        else
            reinterpret_cast<sockaddr_in6&>(storage).sin6_addr = in6addr_loopback;
    }

    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
    socklen_t size() const
    {
        return storage.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    }

    sockaddr_storage storage{};
};

std::string text_of(const sockaddr_storage& address)
{
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    EXPECT_EQ(getnameinfo(reinterpret_cast<const sockaddr*>(&address), sizeof(address), host.data(),
                          host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV),
              0);
    return std::string(host.data()) + " port " + port.data();
}

struct Network {
    int family;
    Transport transport;

    friend std::ostream& operator<<(std::ostream& out, const Network& network)
    {
        return out << network.transport << (network.family == AF_INET ? "_ipv4" : "_ipv6");
    }
};

constexpr Transport tcp_and_shm{"tcp_and_shm", "tcp,sm,self", ""};
const auto networks = usual_or_rdma<Network>(
    {{AF_INET, tcp}, {AF_INET6, tcp}, {AF_INET, tcp_and_shm}}, {{AF_INET, rc}});

class Listener : public ApiTestWith<Network> {
protected:
    static constexpr uint64_t client_id = 0xc11e'0000'0000'0001;

    void SetUp() override
    {
        ApiTest::SetUp();
        const int fd = socket(GetParam().family, SOCK_STREAM, 0);
        if (fd < 0 || bind(Descriptor(fd).get(), address.get(), address.size()) != 0)
            GTEST_SKIP() << "the loopback device has no address of this family";
    }

    static Options options()
    {
        Options options{.features = wakeup_features, .handle_errors = true};
        if (on_openucx())
            options.settings["TCP_AF_PRIO"] = GetParam().family == AF_INET ? "inet" : "inet6";
        options.worker.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID;
        options.worker.client_id = client_id;
        return options;
    }

    /// Has every field that a test may want, and the mask of the usual ones.
    ucp_listener_params_t listener_params()
    {
        return {UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                {address.get(), address.size()},
                {[](ucp_ep_h ep, void* to) { *static_cast<ucp_ep_h*>(to) = ep; }, &accepted},
                {[](ucp_conn_request_h request, void* to) {
                     static_cast<std::deque<ucp_conn_request_h>*>(to)->push_back(request);
                 },
                 &requests}};
    }

    /// Listens on any free port, and leaves that in `address`.
    void listen(uint64_t handler = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER)
    {
        ucp_listener_params_t params = listener_params();
        params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | handler;
        ucp_listener_h raw = nullptr;
        must(ucp_listener_create(server.worker(), &params, &raw));
        listener.reset(raw);
        ucp_listener_attr_t attr{UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};
        must(ucp_listener_query(raw, &attr));
        address.storage = attr.sockaddr;
    }

    ucp_ep_h dial(unsigned flags = 0)
    {
        auto params = uninitialised<ucp_ep_params_t>();
        params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        params.sockaddr = {address.get(), address.size()};
        params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | flags;
        client_failures.watch(params);
        return client.connect(params);
    }

    ucp_conn_request_h next_request()
    {
        wait_until([&] { return !requests.empty(); });
        ucp_conn_request_h request = requests.front();
        requests.pop_front();
        return request;
    }

    ucp_ep_h accept(const Node& node, ucp_conn_request_h request)
    {
        auto params = uninitialised<ucp_ep_params_t>();
        params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
        params.conn_request = request;
        server_failures.watch(params);
        return node.connect(params);
    }

    /// Listens, connects and accepts, and returns the client's endpoint and the server's.
    std::pair<ucp_ep_h, ucp_ep_h> establish()
    {
        if (!listener)
            listen();
        ucp_ep_h up = dial();
        ucp_ep_h down = accept(server, next_request());
        EXPECT_TRUE(streams(up, down));
        return {up, down};
    }

    Loopback address{GetParam().family};
    Failures client_failures;
    Failures server_failures;
    std::deque<ucp_conn_request_h> requests;
    ucp_ep_h accepted = nullptr;
    Node server{GetParam().transport, options()};
    Node client{GetParam().transport, options()};
    std::unique_ptr<ucp_listener, decltype(&ucp_listener_destroy)> listener{nullptr,
                                                                            ucp_listener_destroy};
};
INSTANTIATE_OVER(Listener, networks);

TEST_P(Listener, ConnectionCarriesEveryKindOfTrafficAndOutlivesTheListener)
{
    const auto [up, down] = establish();
    listener.reset();
    Inbox inbox(server);
    const Window window(client, down, Memory::heap, large);
    for (const size_t size : sizes_of_each_protocol) {
        EXPECT_TRUE(streams(down, up, size));
        EXPECT_TRUE(delivers(up, server, size));
        EXPECT_OK(am_send(up, am_id, {}, Buffer(size), Params().flags(UCP_AM_SEND_REPLY)).wait());
        EXPECT_EQ(inbox.take().call.reply_ep, down);
        EXPECT_OK(flushed(down, put(down, Buffer(size, size), window.at())));
        EXPECT_TRUE(holds(window.bytes().first(size), size));
    }
}

TEST_P(Listener, BothSidesAgreeOnAddressesAndTheClientId)
{
    listen();
    ucp_ep_h up = dial(UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID);
    ucp_conn_request_h request = next_request();
    ucp_conn_request_attr_t asking{
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR | UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID, {}, 0};
    EXPECT_OK(ucp_conn_request_query(request, &asking));
    EXPECT_EQ(asking.client_id, client_id);
    ucp_ep_h down = accept(server, request);
    ASSERT_TRUE(streams(up, down));

    const auto ends_of = [](ucp_ep_h ep) {
        ucp_ep_attr_t attr{};
        attr.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
        must(ucp_ep_query(ep, &attr));
        return std::pair(text_of(attr.local_sockaddr), text_of(attr.remote_sockaddr));
    };
    EXPECT_EQ(ends_of(up), std::pair(text_of(asking.client_address), text_of(address.storage)));
    EXPECT_EQ(ends_of(down), std::pair(text_of(address.storage), text_of(asking.client_address)));
}

TEST_P(Listener, AnotherWorkerMayAcceptWhatWasSentBeforehand)
{
    listen();
    const Node other(GetParam().transport, options());
    const Transfer early = sending(dial(), medium, 1, 1);
    ucp_conn_request_h request = next_request();
    settle();
    EXPECT_FALSE(peek(server, 1));
    ucp_ep_h down = accept(other, request);
    EXPECT_TRUE(receiving(other, medium, 1).brings(medium, 1));
    EXPECT_OK(early.wait());
    EXPECT_TRUE(delivers(down, client, large));
}

TEST_P(Listener, RejectedClientIsToldOnceAndOthersStillConnect)
{
    listen();
    ucp_ep_h up = dial();
    const Transfer early = sending(up, large, 1, 1);
    EXPECT_OK(ucp_listener_reject(listener.get(), next_request()));
    EXPECT_ERROR(early.wait());
    establish();
    EXPECT_EQ(client_failures.count, 1);
    EXPECT_EQ(client_failures.status, UCS_ERR_REJECTED);
    EXPECT_OK(close_endpoint(up, UCP_EP_CLOSE_FLAG_FORCE).wait());
}

TEST_P(Listener, AcceptHandlerGetsAnEndpointThatCanBeModified)
{
    listen(UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
    ucp_ep_h up = dial();
    wait_until([&] { return accepted != nullptr; });
    auto params = uninitialised<ucp_ep_params_t>();
    params.field_mask = UCP_EP_PARAM_FIELD_USER_DATA;
    params.user_data = this;
    EXPECT_OK(Request(ucp_ep_modify_nb(accepted, &params)).wait());
    EXPECT_OK(stream_send(up, Buffer(small, 1)).wait());
    EXPECT_EQ(await_stream(server).user_data, this);
    EXPECT_OK(stream_recv_all(accepted, Buffer(small)).wait());
}

TEST_P(Listener, ServerLearnsOfEitherKindOfClose)
{
    for (const uint32_t flags : std::array<uint32_t, 2>{0, UCP_EP_CLOSE_FLAG_FORCE}) {
        auto [up, down] = establish();
        server_failures = {};
        EXPECT_OK(close_endpoint(up, flags).wait());
        expect_one_disconnect(server_failures);
        EXPECT_OK(close_endpoint(down, UCP_EP_CLOSE_FLAG_FORCE).wait());
    }
    EXPECT_EQ(client_failures.count, 0);
}

TEST_P(Listener, DescriptorsStayFlatOverConnectAndCloseCycles)
{
    expect_flat_descriptors([&] {
        auto [up, down] = establish();
        close_endpoint(up).wait();
        close_endpoint(down, UCP_EP_CLOSE_FLAG_FORCE).wait();
    });
}

TEST_P(Listener, RequestWakesASleepingServer)
{
    listen();
    int fd = -1;
    ASSERT_OK(ucp_worker_get_efd(server.worker(), &fd));
    wait_until([&] { return ucp_worker_arm(server.worker()) == UCS_OK; });
    dial();
    {
        const Pause asleep(server);
        wait_until([&] { return is_readable(fd); });
    }
    EXPECT_OK(ucp_listener_reject(listener.get(), next_request()));
}

TEST_P(Listener, PortWithNoListenerFailsTheEndpoint)
{
    const Descriptor reserved(socket(GetParam().family, SOCK_STREAM, 0));
    socklen_t size = address.size();
    must_syscall(bind(reserved.get(), address.get(), size));
    must_syscall(getsockname(reserved.get(), address.get(), &size));
    EXPECT_ERROR(sending(dial(), large, 1, 1).wait());
    wait_until([&] { return client_failures.count == 1; });
    EXPECT_TRUE(is_disconnect(client_failures.status) ||
                client_failures.status == UCS_ERR_UNREACHABLE);
}

TEST_P(Listener, BusyPortOrMissingFieldIsRefused)
{
    listen();
    const auto create_without = [&](uint64_t fields) {
        ucp_listener_params_t params = listener_params();
        params.field_mask &= ~fields;
        ucp_listener_h raw = nullptr;
        return ucp_listener_create(client.worker(), &params, &raw);
    };
    EXPECT_EQ(create_without(0), UCS_ERR_BUSY);
    EXPECT_EQ(create_without(UCP_LISTENER_PARAM_FIELD_SOCK_ADDR), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(create_without(UCP_LISTENER_PARAM_FIELD_CONN_HANDLER), UCS_ERR_INVALID_PARAM);
}

} // namespace
} // namespace weft::test
