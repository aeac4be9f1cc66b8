// Connections between a client and a listener.
#include "support/am.h"
#include "support/endings.h"
#include "support/process.h"

#include <netdb.h>
#include <netinet/in.h>

namespace weft::test {
namespace {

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
