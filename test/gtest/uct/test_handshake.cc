// The handshake between a worker that calls and one that answers.
#include "stack.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <poll.h>
#include <ucp/api/ucp.h>

#include <future>

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using uct::Address;
using uct::Answer;
using uct::Dial;

template <Record T>
T read_record(const Socket& socket, std::size_t tail = 0)
{
    uct::RecordReader reader;
    if (!eventually([&] { return reader.has(socket, sizeof(T) + tail); })) {
        throw Error(UCS_ERR_TIMED_OUT, "the record never came");
    }
    return load<T>(reader.bytes().data());
}

/// A listening socket on loopback that says only what a test has it say.
struct Impostor {
    SocketAddress address() const { return SocketAddress::local_of(listener.get()); }

    Socket answer(Bytes words) const
    {
        EXPECT_TRUE(wait_for(listener.get(), POLLIN, patience.count()));
        Socket socket(Fd(accept(listener.get(), nullptr, nullptr)));
        uct::send_record(socket, words);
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
            server.service, server.transports[0].connector->listeners().at(0), server.identity.uid,
            server.identity.secret,
            [this](uct::ConnRequest request) { on_request(std::move(request)); });
    }

    ~HandshakeThreads() override
    {
        hang_up();
        const Service::Lock held = server.service.lock();
        acceptor.reset();
    }

    void on_request(uct::ConnRequest request)
    {
        EXPECT_EQ(request.intent().ticket, 77U);
        EXPECT_EQ(Address(request.address().data()).identity().uid, client.identity.uid);
        const std::size_t turn = requests++;
        if (turn < script.size()) {
            request.refuse(script[turn]);
        } else {
            accepted.push_back(request.accept(*server.transports[0].connector, servers_features));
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
    Socket connect_raw(uct::Greeting* greeting = nullptr) const
    {
        Socket socket{Fd(::socket(good.socket.family(), SOCK_STREAM, 0))};
        EXPECT_EQ(connect(socket.get(), good.socket.get(), good.socket.size()), 0);
        uct::RecordReader reader;
        EXPECT_TRUE(eventually([&] { return reader.has(socket, sizeof(uct::Greeting)); }));
        if (greeting != nullptr) {
            *greeting = load<uct::Greeting>(reader.bytes().data());
        }
        return socket;
    }

    Stack server{GetParam()};
    Stack client{GetParam()};
    uct::Route good =
        Address(server.address().data()).routes_from(client.identity, client.transports).at(0);
    Dial::Call call{{good},
                    server.identity.uid,
                    server.identity.secret,
                    {client.identity.uid, 0, 77, 0, random_word()},
                    client.address(),
                    patience};
    std::uint64_t servers_features = 0;
    std::vector<Answer> script;
    std::function<void()> after_accepting = [] {};
    std::atomic<std::size_t> requests = 0;
    std::vector<uct::Connection> accepted;
    std::promise<Dial::Outcome> promise;
    std::unique_ptr<uct::Acceptor> acceptor;
    std::unique_ptr<Dial> dialling;
    Impostor impostor;
};

TEST_P(HandshakeThreads, AWrongSecretMakesNoRequest)
{
    ++call.secret[1];
    dial();
    expect_error(failure(), UCS_ERR_REJECTED, {"secret", good.socket.text()});
    EXPECT_EQ(requests, 0U);
}

TEST_P(HandshakeThreads, AnotherWorkerIsNotSpokenTo)
{
    ++call.peer;
    dial();
    expect_error(failure(), UCS_ERR_UNREACHABLE, {"another worker"});
    EXPECT_EQ(requests, 0U);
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
    EXPECT_EQ(requests, 5U);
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
    EXPECT_EQ(requests, 1U);
}

TEST_P(HandshakeThreads, AProbeFindsACallerGoneThatNeverMadeItsLink)
{
    std::atomic<bool> is_gone = false;
    {
        const Service::Lock held = server.service.lock();
        after_accepting = [&] { // It keeps the service from noticing.
            is_gone = eventually([&] { return !accepted.back().link->probe_peer(); });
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
    const Socket socket =
        impostor.answer(bytes_of(uct::Greeting{uct::wire_magic, 999, 0, call.peer, 1}));
    expect_error(failure(), UCS_ERR_UNSUPPORTED,
                 {"version 999", format("version %u", uct::wire_version)});
}

TEST_P(HandshakeThreads, JunkOrACutOffGreetingFailsTheCall)
{
    call.routes = {{good.via, {impostor.address()}}};
    dial();
    const Socket socket = impostor.answer(pattern(100, 1));
    expect_error(failure(), UCS_ERR_UNREACHABLE, {"not Weft"});
    dial();
    impostor.answer(bytes_of(uct::wire_magic));
    expect_error(failure(), UCS_ERR_CONNECTION_RESET, {"closed the connection"});
}

TEST_P(HandshakeThreads, AReplyWithoutProofIsNotBelieved)
{
    call.routes = {{good.via, {impostor.address()}}};
    ByteVector words;
    append(words, bytes_of(uct::Greeting{uct::wire_magic, uct::wire_version, 0, call.peer, 1}));
    append(words, bytes_of(uct::ConnReply{.answer = Answer::accepted, .proof = 1}));
    dial();
    const Socket socket = impostor.answer(words);
    expect_error(failure(), UCS_ERR_REJECTED, {"secret"});
}

TEST_P(HandshakeThreads, BothEndsLearnTheSessionAndTheCommonFeatures)
{
    call.intent.epoch = 3;
    call.intent.features = 0b0111 | 1ULL << 63;
    {
        const Service::Lock held = server.service.lock();
        servers_features = 0b1101 | 1ULL << 62;
    }
    dial();
    const Dial::Outcome end = outcome();
    const Service::Lock held = server.service.lock();
    for (const uct::Connection* side : {&end.connection, &std::as_const(accepted).at(0)}) {
        EXPECT_TRUE(side->link);
        EXPECT_EQ(side->session, call.intent.session);
        EXPECT_EQ(side->epoch, 3U);
        EXPECT_EQ(side->features, 0b0101U);
    }
}

TEST_P(HandshakeThreads, AWorkerTakesOnlyNewSessionsAndIgnoresUnknownFeatures)
{
    const ScopedVariable transports("UCX_TLS", GetParam());
    const ScopedVariable devices("UCX_NET_DEVICES", "lo");
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    ucp_context_h context = nullptr;
    ASSERT_EQ(ucp_init(&params, nullptr, &context), UCS_OK);
    const std::unique_ptr<ucp_context, void (*)(ucp_context_h)> context_owner(context, ucp_cleanup);
    const ucp_worker_params_t defaults{};
    ucp_worker_h worker = nullptr;
    ASSERT_EQ(ucp_worker_create(context, &defaults, &worker), UCS_OK);
    const std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> owner(worker, ucp_worker_destroy);
    ucp_address_t* packed = nullptr;
    std::size_t length = 0;
    ASSERT_EQ(ucp_worker_get_address(worker, &packed, &length), UCS_OK);
    const Address address(packed, length);
    ucp_worker_release_address(worker, packed);

    call.routes = address.routes_from(client.identity, client.transports);
    call.peer = address.identity().uid;
    call.secret = address.identity().secret;
    for (const std::uint64_t session_and_epoch : {0, 1}) {
        call.intent.session = call.intent.epoch = session_and_epoch;
        dial();
        expect_error(failure(), UCS_ERR_REJECTED, {"rejected"});
    }
    call.intent.epoch = 0;
    call.intent.features = 1ULL << 63;
    dial();
    const Dial::Outcome end = outcome();
    EXPECT_TRUE(end.connection.link);
    EXPECT_EQ(end.connection.features, 0U);
}

TEST_P(HandshakeThreads, ALaterCallersExtensionIsSkippedButProved)
{
    const ByteVector extension = pattern(uct::max_extension, 1);
    const auto answer_if = [&](const std::function<void(uct::Hello&, ByteVector&)>& alter) {
        uct::Greeting greeting{};
        const Socket socket = connect_raw(&greeting);
        ByteVector tail = uct::masked(call.own_address, 5, call.secret);
        uct::Hello hello{uct::wire_magic,
                         static_cast<std::uint16_t>(tail.size()),
                         uct::max_extension,
                         call.intent,
                         client.transports[0].connector->offer().words,
                         5,
                         0};
        hello.intent.features = ~0ULL;
        append(tail, extension);
        hello.proof = uct::proof_of(hello, tail, greeting.challenge, call.secret);
        alter(hello, tail);
        uct::send_record(socket, bytes_of(hello));
        uct::send_record(socket, tail);
        return read_record<uct::ConnReply>(socket).answer;
    };
    EXPECT_EQ(answer_if([](auto&, auto& tail) { tail.back() ^= std::byte{1}; }), Answer::denied);
    EXPECT_EQ(answer_if([](auto& hello, auto&) { hello.intent.features = 0; }), Answer::denied);
    EXPECT_EQ(answer_if([](auto& hello, auto&) { ++hello.intent.session; }), Answer::denied);
    EXPECT_EQ(answer_if([](auto& hello, auto&) { ++hello.intent.epoch; }), Answer::denied);
    EXPECT_EQ(answer_if([](auto&, auto&) {}), Answer::accepted);
    EXPECT_EQ(requests, 1U);
}

TEST_P(HandshakeThreads, ALaterAnswerersExtensionIsSkippedButProved)
{
    const Stack over_tcp("tcp"); // Its links need nothing of the reply.
    call.routes = {{over_tcp.transports.data(), {impostor.address()}}};
    call.intent.features = 0b11;
    const auto outcome_if = [&](Answer answer,
                                const std::function<void(uct::ConnReply&, ByteVector&)>& alter) {
        dial();
        const Socket socket = impostor.answer(
            bytes_of(uct::Greeting{uct::wire_magic, uct::wire_version, 0, call.peer, 1}));
        const auto hello = read_record<uct::Hello>(socket, call.own_address.size());
        ByteVector extension = pattern(uct::max_extension, 1);
        uct::ConnReply reply{answer, uct::max_extension, ~1ULL};
        reply.proof = uct::proof_of(reply, extension, hello.challenge, call.secret);
        alter(reply, extension);
        uct::send_record(socket, bytes_of(reply));
        uct::send_record(socket, extension);
        const Dial::Outcome end = outcome();
        return end.error ? end.error->what()
                         : "features " + std::to_string(end.connection.features);
    };
    const auto unaltered = [](auto&, auto&) {};
    EXPECT_EQ(outcome_if(Answer::accepted, unaltered), "features 2");
    EXPECT_TRUE(outcome_if(Answer{99}, unaltered).ends_with("rejected the connection"));
    EXPECT_TRUE(outcome_if(Answer::accepted, [](auto& reply, auto&) {
                    reply.features = 0;
                }).ends_with("the same secret"));
    EXPECT_TRUE(outcome_if(Answer::accepted, [](auto&, auto& extension) {
                    extension.back() ^= std::byte{1};
                }).ends_with("the same secret"));
    EXPECT_TRUE(outcome_if(Answer::accepted, [](auto& reply, auto&) {
                    ++reply.extension_length;
                }).ends_with("not Weft"));
}

TEST_P(HandshakeThreads, SilenceTimesOut)
{
    call.routes = {{good.via, {impostor.address()}}};
    call.peer = 0; // A known worker on this host is waited for without limit.
    call.timeout = 1ms;
    dial();
    expect_error(failure(), UCS_ERR_ENDPOINT_TIMEOUT, {"UCX_CONNECT_TIMEOUT"});
}

TEST_P(HandshakeThreads, AHostThatVanishesBeforeItsReplyTimesOut)
{
    call.routes = {{good.via, {impostor.address()}}};
    call.timeout = 1s;
    dial();
    const Socket socket = impostor.answer(
        bytes_of(uct::Greeting{uct::wire_magic, uct::wire_version, 0, call.peer, 1}));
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
    const Socket socket = impostor.answer(pattern(100, 1));
    expect_link();
    EXPECT_EQ(requests, 1U);
}

TEST_P(HandshakeThreads, BadCallersCostOnlyTheirOwnConnection)
{
    uct::Hello oversized{};
    oversized.magic = uct::wire_magic;
    oversized.address_length = UINT16_MAX;
    uct::Hello overextended{};
    overextended.magic = uct::wire_magic;
    overextended.extension_length = uct::max_extension + 1;
    const ByteVector junk = pattern(1000, 1);
    for (const Bytes words : {Bytes(junk), bytes_of(oversized), bytes_of(overextended)}) {
        const Socket socket = connect_raw();
        uct::send_record(socket, words);
        EXPECT_TRUE(eventually([&] { return has_hung_up(socket.get()); }));
    }
    uct::send_record(connect_raw(), bytes_of(uct::wire_magic));
    dial();
    expect_link();
    EXPECT_EQ(requests, 1U);
}

TEST_P(HandshakeThreads, ACrowdOfSilentCallersIsDropped)
{
    std::vector<Fd> crowd(128);
    std::generate(crowd.begin(), crowd.end(), [&] { return connect_raw(); });
    dial();
    expect_link();
}

INSTANTIATE_TEST_SUITE_P(, HandshakeThreads, testing::Values("shm", "tcp"),
                         [](const auto& info) { return std::string(info.param); });

} // namespace
} // namespace weft::test
