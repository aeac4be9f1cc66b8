// How endpoints connect, close and fail.
#include "support/am.h"
#include "support/endings.h"
#include "support/process.h"

#include <unistd.h>

namespace weft::test {
namespace {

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

TEST_P(Endpoints, NormalCloseCompletesEarlierWritesAtTheTarget)
{
    Pair p(GetParam());
    const Window window(p.b, p.ab, Memory::heap, 8 + small);
    uint64_t operand = 5;
    std::optional<Pause> target_is_busy(p.b);
    EXPECT_OK(put(p.ab, Buffer(small, 1), window.at(8)).wait());
    EXPECT_OK(atomic(p.ab, UCP_ATOMIC_OP_ADD, bytes_of(operand), window.at()).wait());
    const Request closing = close_endpoint(p.ab);
    settle();
    EXPECT_TRUE(!closing.done() || window.word() == operand);
    target_is_busy.reset();
    EXPECT_OK(closing.wait());
    EXPECT_EQ(window.word(), operand);
    EXPECT_TRUE(holds(window.bytes().subspan(8), 1));
}

TEST_P(Endpoints, NormalCloseReportsAWriteThatTheTargetRefused)
{
    SKIP_ON_OPENUCX("does not check keys");
    for (const bool fences : {false, true}) {
        Pair p(GetParam());
        Window window(p.b, p.ab, Memory::heap, small);
        window.unmap();
        const ucs_status_t put_status = put(p.ab, Buffer(small, 1), window.at()).wait();
        if (fences)
            must(ucp_worker_fence(p.a.worker()));
        settle();
        const ucs_status_t close_status = close_endpoint(p.ab).wait();
        EXPECT_EQ(put_status != UCS_OK ? put_status : close_status, UCS_ERR_INVALID_ADDR);
    }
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
    settle_all_threads();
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

} // namespace
} // namespace weft::test
