// Active messages and streams.
#include "support/am.h"

namespace weft::test {
namespace {

Params with_flags(uint32_t flags)
{
    return Params().flags(flags);
}

using Am = TransportTest;
INSTANTIATE_OVER(Am, all_transports);

TEST_P(Am, HeadersUpToTheLimitGoWithEveryProtocol)
{
    Pair p(GetParam());
    Inbox inbox(p.b);
    const size_t limit = p.a.worker_attr(UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER).max_am_header;
    for (const size_t header_size : {size_t{0}, size_t{1}, size_t{77}, limit})
        for (const size_t size : sizes_from_empty) {
            SCOPED_TRACE(std::to_string(header_size) + " + " + std::to_string(size) + " bytes");
            EXPECT_OK(am_send(p.ab, am_id, Buffer(header_size, 1), Buffer(size, 2)).wait());
            const Inbox::Message message = inbox.take();
            EXPECT_EQ(message.call.header.size(), header_size);
            EXPECT_TRUE(holds(message.call.header, 1));
            EXPECT_EQ(message.call.length, size);
            EXPECT_TRUE(holds(message.payload, 2));
        }
}

TEST_P(Am, HeaderAboveTheLimitIsRefused)
{
    SKIP_ON_OPENUCX("may be built without parameter checks");
    Pair p(GetParam());
    const size_t limit = p.a.worker_attr(UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER).max_am_header;
    EXPECT_EQ(am_send(p.ab, am_id, Buffer(2 * limit, 1), Buffer()).wait(), UCS_ERR_INVALID_PARAM);
}

TEST_P(Am, CopiedHeaderMayChangeWhileTheSendIsQueued)
{
    Pair p(GetParam());
    Inbox inbox(p.b);
    const Buffer payload(6000, 1);
    Buffer header(40);
    std::vector<Request> sends;
    for (uint64_t i = 0; i < 1500; ++i) {
        fill(header.bytes(), i);
        sends.push_back(
            am_send(p.ab, am_id, header, payload, with_flags(UCP_AM_SEND_FLAG_COPY_HEADER)));
    }
    blank(header.bytes());
    for (uint64_t i = 0; i < sends.size(); ++i) {
        ASSERT_TRUE(holds(inbox.take().call.header, i)) << i;
        ASSERT_OK(sends[i].wait());
    }
}

TEST_P(Am, EachIdHasItsOwnHandler)
{
    Pair p(GetParam());
    Inbox lowest(p.b, 0);
    Inbox highest(p.b, UINT16_MAX);
    EXPECT_OK(am_send(p.ab, UINT16_MAX, {}, Buffer(small, 1)).wait());
    EXPECT_OK(am_send(p.ab, 0, {}, Buffer(small, 2)).wait());
    EXPECT_TRUE(holds(lowest.take().payload, 2));
    EXPECT_TRUE(holds(highest.take().payload, 1));
}

TEST_P(Am, MessageForAClearedHandlerIsDropped)
{
    Pair p(GetParam());
    int calls = 0;
    const auto count = [&](const AmCall&) { return ++calls, UCS_OK; };
    std::make_unique<AmHandler>(p.b, 1, count).reset();
    Inbox inbox(p.b);
    EXPECT_OK(am_send(p.ab, 1, {}, Buffer(small, 1)).wait());
    EXPECT_OK(am_send(p.ab, am_id, {}, Buffer(small, 2)).wait());
    EXPECT_TRUE(holds(inbox.take().payload, 2));
    EXPECT_EQ(calls, 0);
}

TEST_P(Am, ReplyEndpointComesOnlyOnRequestAndIsTheApplicationsOwn)
{
    Pair p(GetParam());
    Inbox inbox(p.b);
    for (const size_t size : sizes_from_empty) {
        const Buffer payload(size, 1);
        EXPECT_OK(am_send(p.ab, am_id, {}, payload, with_flags(UCP_AM_SEND_FLAG_REPLY)).wait());
        EXPECT_EQ(inbox.take().call.reply_ep, p.ba);
        EXPECT_OK(am_send(p.ab, am_id, {}, payload).wait());
        EXPECT_EQ(inbox.take().call.reply_ep, nullptr);
    }
}

TEST_P(Am, FlagsOverrideTheThreshold)
{
    Pair p(GetParam());
    Inbox inbox(p.b);
    for (const uint32_t flag : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV})
        for (const size_t size : {small, medium, 3 * mib}) {
            EXPECT_OK(am_send(p.ab, am_id, {}, Buffer(size, size), with_flags(flag)).wait());
            const Inbox::Message message = inbox.take();
            EXPECT_EQ(message.call.is_rendezvous(), flag == UCP_AM_SEND_FLAG_RNDV) << size;
            EXPECT_FALSE(message.call.is_rendezvous() && message.call.may_keep_data());
            EXPECT_TRUE(holds(message.payload, size));
        }
}

TEST_P(Am, PersistentDataOutlivesLaterTraffic)
{
    Pair p(GetParam());
    Keeper keeper(p.b);
    std::vector<AmCall> kept;
    for (size_t i = 0; i < 300; ++i) {
        ASSERT_OK(am_send(p.ab, am_id, {}, Buffer(i * 101, i)).wait());
        kept.push_back(keeper.take());
        ASSERT_TRUE(kept.back().may_keep_data());
    }
    for (size_t i = 0; i < kept.size(); ++i) {
        EXPECT_TRUE(holds(bytes_at(kept[i].data, i * 101), i)) << i;
        ucp_am_data_release(p.b.worker(), kept[i].data);
    }
}

TEST_P(Am, DataIsAlignedAsTheWorkerAsked)
{
    Options options;
    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT;
    options.worker.am_alignment = 64;
    Pair p(GetParam(), options);
    // OpenUCX aligns only data that the handler may keep.
    Inbox inbox(p.b, am_id, on_openucx() ? UCP_AM_FLAG_PERSISTENT_DATA : UCP_AM_FLAG_WHOLE_MSG);
    for (const size_t header_size : {0, 3, 24})
        for (const size_t size : {size_t{1}, small, medium}) {
            EXPECT_OK(am_send(p.ab, am_id, Buffer(header_size, 1), Buffer(size, 2)).wait());
            EXPECT_EQ(address_of(inbox.take().call.data) % 64, 0) << header_size << " + " << size;
        }
}

TEST_P(Am, HandlerThatStartsNoReceiveDropsARendezvousAndSetsTheSendersStatus)
{
    Pair p(GetParam());
    for (const ucs_status_t verdict : {UCS_OK, UCS_ERR_REJECTED}) {
        const AmHandler handler(p.b, am_id, [&](const AmCall&) { return verdict; });
        EXPECT_EQ(am_send(p.ab, am_id, {}, Buffer(large, 1)).wait(), verdict);
    }
    EXPECT_TRUE(delivers(p.ab, p.b));
}

TEST_P(Am, KeptRendezvousHoldsTheSenderUntilReceivedOrReleased)
{
    Pair p(GetParam());
    Keeper keeper(p.b);
    const Buffer payload(large, 1);
    const Request released = am_send(p.ab, am_id, {}, payload);
    const Request received = am_send(p.ab, am_id, {}, payload);
    const AmCall first = keeper.take();
    const AmCall second = keeper.take();
    settle();
    EXPECT_FALSE(released.done() || received.done());

    // OpenUCX reports the size of the buffer where the API asks for that of the data.
    Transfer in{Buffer(on_openucx() ? large : large + 100), Request()};
    in.request = am_recv_data(p.b, second.data, in.buffer);
    EXPECT_TRUE(in.brings(large, 1));
    EXPECT_OK(received.wait());
    EXPECT_FALSE(released.done());
    ucp_am_data_release(p.b.worker(), first.data);
    EXPECT_OK(released.wait());
}

TEST_P(Am, ReceiveIntoTooSmallABufferIsAnError)
{

    Pair p(GetParam());
    for (const size_t size : sizes_of_each_protocol) {
        const Exchange both =
            exchange_by_am(p, Buffer(size, 1), Buffer(size - 1), Arrival::unexpected);
        EXPECT_EQ(both.receive.status(), UCS_ERR_MESSAGE_TRUNCATED) << size;
    }
}

using AmOneWay = TransportTest;
INSTANTIATE_OVER(AmOneWay, remote_transports);

TEST_P(AmOneWay, HandlerRepliesToAClientThatItNeverConnectedTo)
{
    const Node client(GetParam());
    const Node server(GetParam());
    Inbox replies(client);
    const Buffer answer(large, 2);
    Request reply;
    const AmHandler handler(server, am_id, [&](const AmCall& call) {
        reply = am_send(call.reply_ep, am_id, {}, answer);
        return UCS_OK;
    });
    ucp_ep_h ep = client.connect(server.address());
    EXPECT_OK(am_send(ep, am_id, {}, Buffer(small, 1), with_flags(UCP_AM_SEND_FLAG_REPLY)).wait());
    EXPECT_TRUE(holds(replies.take().payload, 2));
    EXPECT_OK(reply.wait());
}

class Stream : public TransportTest {
protected:
    Pair p{GetParam()};
};
INSTANTIATE_OVER(Stream, all_transports);

TEST_P(Stream, BytesKeepTheirOrderHoweverEachSideCutsThem)
{
    Buffer from(2 * mib, 1);
    Buffer to(from.size());
    const auto in_pieces = [](Bytes rest, std::span<const size_t> cuts, const auto& start) {
        std::vector<Request> requests;
        while (!rest.empty()) {
            const size_t size = std::min(cuts[requests.size() % cuts.size()], rest.size());
            requests.push_back(start(rest.first(size)));
            rest = rest.subspan(size);
        }
        return requests;
    };
    const auto sends = in_pieces(from.bytes(), sizes_from_empty,
                                 [&](Bytes piece) { return stream_send(p.ab, piece); });
    const auto receives = in_pieces(to.bytes(), std::array<size_t, 4>{1, 70'001, 333, 400'000},
                                    [&](Bytes piece) { return stream_recv_all(p.ba, piece); });
    for (const Request& request : receives)
        ASSERT_OK(request.wait());
    for (const Request& request : sends)
        ASSERT_OK(request.wait());
    EXPECT_TRUE(holds(to, 1));
}

TEST_P(Stream, ReceiveCompletesWithWhatHasCome)
{
    Transfer in{Buffer(large), Request()};
    in.request = stream_recv(p.ba, in.buffer);
    EXPECT_OK(stream_send(p.ab, Buffer(small, 1)).wait());
    EXPECT_TRUE(in.brings(small, 1));
}

TEST_P(Stream, WaitAllHoldsOutForTheLastByte)
{
    Buffer from(medium, 1);
    Transfer in{Buffer(medium), Request()};
    in.request = stream_recv_all(p.ba, in.buffer);
    EXPECT_OK(stream_send(p.ab, from.bytes().first(medium - 1)).wait());
    settle();
    size_t length = 0;
    EXPECT_EQ(ucp_stream_recv_request_test(in.request.handle(), &length), UCS_INPROGRESS);
    EXPECT_OK(stream_send(p.ab, from.bytes().last(1)).wait());
    EXPECT_TRUE(in.brings(medium, 1));
    EXPECT_OK(ucp_stream_recv_request_test(in.request.handle(), &length));
    EXPECT_EQ(length, medium);
}

TEST_P(Stream, OnlyWholeElementsAreDelivered)
{
    Buffer from(24, 1);
    Buffer to(64);
    const Request in = stream_recv(p.ba, {to.data(), 8, ucp_dt_make_contig(8)});
    EXPECT_OK(stream_send(p.ab, from.bytes().first(5)).wait());
    settle();
    EXPECT_FALSE(in.done());
    EXPECT_OK(stream_send(p.ab, from.bytes().subspan(5)).wait());
    EXPECT_OK(in.wait());
    ASSERT_TRUE(in->length == 8 || in->length == 16 || in->length == 24) << in->length;
    EXPECT_TRUE(holds(to.bytes().first(in->length), 1));
}

TEST_P(Stream, LibraryBuffersContinueWhereAReceiveStopped)
{
    size_t length = 0;
    EXPECT_EQ(ucp_stream_recv_data_nb(p.ba, &length), nullptr);
    const Buffer from(large, 1);
    const Request out = stream_send(p.ab, from);
    EXPECT_OK(stream_recv_all(p.ba, Buffer(small)).wait());
    for (size_t offset = small; offset < large; offset += length) {
        void* data = nullptr;
        wait_until([&] { return (data = ucp_stream_recv_data_nb(p.ba, &length)) != nullptr; });
        ASSERT_TRUE(UCS_PTR_IS_PTR(data));
        EXPECT_TRUE(holds(bytes_at(data, length), 1, offset));
        ucp_stream_data_release(p.ba, data);
    }
    EXPECT_OK(out.wait());
    EXPECT_EQ(ucp_stream_recv_data_nb(p.ba, &length), nullptr);
}

TEST_P(Stream, ClosingTheEndpointCancelsItsReceive)
{
    Buffer to(small);
    const Request in = stream_recv(p.ab, to);
    EXPECT_OK(close_endpoint(p.ab).wait());
    EXPECT_EQ(in.wait(), UCS_ERR_CANCELED);
}

using StreamPairing = TransportTest;
INSTANTIATE_OVER(StreamPairing, remote_transports);

TEST_P(StreamPairing, NthEndpointsOfTwoWorkersAreJoined)
{
    const Node a(GetParam());
    const Node b(GetParam());
    std::array<ucp_ep_h, 3> ab{};
    std::array<ucp_ep_h, 3> ba{};
    for (ucp_ep_h& ep : ab)
        ep = a.connect(b.address());
    for (ucp_ep_h& ep : ba)
        ep = b.connect(a.address());
    for (const size_t n : {2, 0, 1}) {
        EXPECT_TRUE(streams(ab.at(n), ba.at(n))) << n;
        EXPECT_TRUE(streams(ba.at(n), ab.at(n))) << n;
    }
}

TEST_P(StreamPairing, BytesWaitForAnEndpointThatIsCreatedLater)
{
    const Node a(GetParam());
    const Node b(GetParam());
    EXPECT_OK(stream_send(a.connect(b.address()), Buffer(small, 1)).wait());
    settle();
    Buffer to(small);
    EXPECT_OK(stream_recv_all(b.connect(a.address()), to).wait());
    EXPECT_TRUE(holds(to, 1));
}

TEST_P(StreamPairing, PollNamesTheEndpointsThatHaveData)
{
    const Node a(GetParam());
    const Node b(GetParam());
    const std::string address = a.address();
    std::array<ucp_ep_h, 3> ab{};
    std::array<ucp_ep_h, 3> ba{};
    for (size_t n = 0; n < ab.size(); ++n) {
        ucp_ep_params_t params = endpoint_to(address);
        params.field_mask |= UCP_EP_PARAM_FIELD_USER_DATA;
        params.user_data = &ba.at(n);
        ba.at(n) = b.connect(params);
        ab.at(n) = a.connect(b.address());
    }
    ucp_stream_poll_ep_t ready{};
    EXPECT_EQ(ucp_stream_worker_poll(b.worker(), &ready, 1, 0), 0);
    for (const size_t n : {2, 0}) {
        EXPECT_OK(stream_send(ab.at(n), Buffer(small, n)).wait());
        ready = await_stream(b);
        EXPECT_EQ(ready.ep, ba.at(n));
        EXPECT_EQ(ready.user_data, &ba.at(n));
        EXPECT_OK(stream_recv_all(ready.ep, Buffer(small)).wait());
    }
    EXPECT_EQ(ucp_stream_worker_poll(b.worker(), &ready, 1, 0), 0);
}

using StreamToSelf = ApiTest;

TEST_F(StreamToSelf, NoLoopbackJoinsAnEndpointToTheNext)
{
    const Node node(self);
    const std::string address = node.address();
    ucp_ep_params_t params = endpoint_to(address);
    params.field_mask |= UCP_EP_PARAM_FIELD_FLAGS;
    params.flags = UCP_EP_PARAMS_FLAGS_NO_LOOPBACK;
    ucp_ep_h first = node.connect(params);
    ucp_ep_h second = node.connect(params);
    EXPECT_TRUE(streams(first, second));
    EXPECT_TRUE(streams(second, first));
}

} // namespace
} // namespace weft::test
