// What matters once every rank sends at once: the choice by traffic, messages to self, leaving a
// message for its receive, and sharing a core.
#include "support/counters.h"
#include "support/process.h"

#include <sched.h>

#include <algorithm>
#include <deque>
#include <random>

namespace weft::test {
namespace {

const Options untouched{.settings = {{"RNDV_THRESH", "auto"}}};

class Job : public ApiTest {
protected:
    void SetUp() override
    {
        ApiTest::SetUp();
        SKIP_ON_OPENUCX("makes other choices");
    }

    static std::string explanation(ucp_ep_h ep)
    {
        const weft_question_t question{};
        return printed(
            [&](FILE* stream) { must(WEFT_FUNCTION(weft_ep_explain)(ep, &question, stream)); });
    }

    static bool has_kernel_copy(ucp_ep_h ep)
    {
        return contains(explanation(ep), "reads the sender");
    }
};

TEST_F(Job, SendsEagerlyOnlyWhatFitsTheCacheAndSaysSo)
{
    Pair p(shm, untouched);
    if (!has_kernel_copy(p.ab))
        GTEST_SKIP() << "the kernel refuses the cross-process copy";
    constexpr size_t size = 32 * kib;
    const auto rendezvous_among = [&](size_t count, int rounds) {
        Buffer from(count * size);
        const Meter meter(p.a);
        for (int round = 0; round < rounds; ++round) {
            fill(from.bytes(), count + round);
            Buffer to(from.size());
            for (size_t at = 0; at < from.size(); at += size)
                exchange_by_tag(p, from.bytes().subspan(at, size), to.bytes().subspan(at, size),
                                Arrival::expected);
            EXPECT_TRUE(holds(to, count + round));
        }
        return meter.count("rndv/get");
    };
    rendezvous_among(8, 1); // Until the receiver has granted credit, any may be a rendezvous.
    EXPECT_EQ(rendezvous_among(4, 4), 0U);
    EXPECT_GE(rendezvous_among(48, 2), 48U);
    const std::string text = explanation(p.ab);
    EXPECT_TRUE(contains(text, "up to 32 KiB, new bytes, within the cache: eager/multi"));
    EXPECT_TRUE(contains(text, "up to 32 KiB, new bytes, far beyond the cache: rendezvous"));
}

TEST_F(Job, BuffersEverySendThatAsksForAnEarlyCompletion)
{
    Pair p(shm, untouched);
    const Meter meter(p.a);
    std::vector<Transfer> sends;
    for (uint64_t i = 0; i < 40; ++i) {
        sends.push_back(sending(p.ab, 100 * kib, 1, i, Params().attr(UCP_OP_ATTR_FLAG_FAST_CMPL)));
        ASSERT_OK(sends.back().wait());
    }
    EXPECT_EQ(meter.count("eager/multi"), sends.size());
    for (uint64_t i = 0; i < sends.size(); ++i)
        EXPECT_TRUE(receiving(p.b, 100 * kib, 1).brings(100 * kib, i));
}

TEST_F(Job, KeepsOrderAndBytesWhileAllSendToAll)
{
    constexpr size_t ranks = 5;
    constexpr std::array sizes{size_t{8}, size_t{1500}, 5 * kib, 20 * kib,
                               100 * kib, 256 * kib,    large};
    const Context context = make_context(shm, untouched);
    std::deque<Node> nodes;
    std::vector<ucp_ep_h> eps;
    for (size_t i = 0; i < ranks; ++i)
        nodes.emplace_back(context);
    for (size_t i = 0; i < ranks * ranks; ++i)
        eps.push_back(i / ranks != i % ranks ? nodes[i / ranks].connect(nodes[i % ranks].address())
                                             : nullptr);
    std::deque<Buffer> sources;
    for (size_t i = 0; i < ranks * sizes.size(); ++i)
        sources.emplace_back(sizes[i % sizes.size()]);
    std::vector<uint64_t> seeds(sources.size());
    std::mt19937 random(1);
    uint64_t last_seed = 0;
    for (int round = 0; round < 30; ++round) {
        for (size_t i = 0; i < sources.size(); ++i)
            if (round == 0 || random() % 2 == 0)
                fill(sources[i].bytes(), seeds[i] = ++last_seed);
        std::vector<Request> sends;
        std::vector<std::pair<size_t, size_t>> sent;
        for (size_t i = 0; i < 3 * eps.size(); ++i) {
            const size_t route = i % eps.size();
            const size_t source = route / ranks * sizes.size() + random() % sizes.size();
            if (eps[route] != nullptr) {
                sends.push_back(tag_send(eps[route], sources[source], route / ranks));
                sent.emplace_back(route, source);
            }
        }
        if (round % 3 == 0)
            settle();
        std::vector<Transfer> receives;
        receives.reserve(sent.size());
        for (const auto& [route, source] : sent)
            receives.push_back(
                receiving(nodes[route % ranks], sources[source].size(), route / ranks));
        for (size_t i = 0; i < sent.size(); ++i) {
            ASSERT_TRUE(receives[i].brings(sources[sent[i].second].size(), seeds[sent[i].second]));
            ASSERT_OK(sends[i].wait());
        }
    }
}

TEST_F(Job, LeavesAMessageInItsRingOnceNoReceiveWaits)
{
    Pair p(shm);
    const Transfer first = receiving(p.b, small, 1);
    const std::array sends{sending(p.ab, small, 1, 1), sending(p.ab, small, 2, 2)};
    while (!first.request.done())
        ucp_worker_progress(p.b.worker());
    EXPECT_FALSE(peek(p.b, 2));
    await_arrival(p.b, 2);
    EXPECT_TRUE(first.brings(small, 1));
    EXPECT_TRUE(receiving(p.b, small, 2).brings(small, 2));
}

TEST_F(Job, HearsEveryPeerWhileOneAlwaysHasTheAwaitedMessage)
{
    const Node receiver(shm);
    std::deque<Node> senders;
    std::vector<ucp_ep_h> eps;
    for (int i = 0; i < 5; ++i) {
        eps.push_back(senders.emplace_back(shm).connect(receiver.address()));
        ASSERT_TRUE(delivers(eps.back(), receiver));
    }
    for (size_t loud = 0; loud < eps.size(); ++loud) {
        const Transfer quiet = sending(eps[(loud + 3) % eps.size()], 8, 100 + loud, 1);
        for (int i = 0; i < 3; ++i) {
            const Transfer awaited = receiving(receiver, 8, 1);
            const Transfer sent = sending(eps[loud], 8, 1, 2);
            ucp_worker_progress(receiver.worker());
            ASSERT_TRUE(awaited.request.done());
        }
        EXPECT_TRUE(peek(receiver, 100 + loud));
    }
}

TEST_F(Job, FindsAnyPeersMessageOrEndHoweverBusyAnother)
{
    const Node receiver(shm);
    std::array<std::optional<Node>, 4> senders;
    std::array<Failures, 4> failures;
    std::vector<ucp_ep_h> eps;
    for (size_t i = 0; i < senders.size(); ++i) {
        eps.push_back(senders[i].emplace(shm).connect(receiver.address()));
        receiver.connect(senders[i]->address(), &failures[i]);
        ASSERT_TRUE(delivers(eps.back(), receiver));
    }
    const auto pass_one = [&] {
        const Transfer awaited = receiving(receiver, 8, 1);
        const Transfer sent = sending(eps[0], 8, 1, 2);
        while (!awaited.request.done())
            ucp_worker_progress(receiver.worker());
    };
    for (ucp_tag_t tag = 100; tag < 108; ++tag) {
        for (ucp_tag_t i = 90; i < tag; ++i)
            pass_one();
        const Transfer quiet = sending(eps[1], 8, tag, 1);
        while (ucp_worker_progress(receiver.worker()) != 0) {
        }
        EXPECT_TRUE(peek(receiver, tag));
    }
    senders[2].reset();
    const Pause only_with_a_message_waiting(receiver);
    wait_until([&] {
        pass_one();
        return failures[2].count != 0;
    });
}

TEST_F(Job, PassesOnAWakeUpThatCameWithThePool)
{
    Pair p(shm, {.features = wakeup_features, .thread_mode = UCS_THREAD_MODE_MULTI});
    int events = -1;
    must(ucp_worker_get_efd(p.b.worker(), &events));
    wait_until([&] { return ucp_worker_arm(p.b.worker()) == UCS_OK; });
    const Transfer sent = sending(p.ab, 4 * kib, 1, 1);
    while (ucp_worker_progress(p.b.worker()) != 0) { // As another thread would.
    }
    EXPECT_TRUE(is_readable(events));
}

TEST_F(Job, ReadsEverySocketThatWokeIt)
{
    const Options sleeping{.features = wakeup_features};
    const Node middle(tcp, sleeping);
    const std::array<Node, 2> others{Node(tcp), Node(tcp)};
    std::vector<ucp_ep_h> inward;
    for (const Node& other : others) {
        inward.push_back(other.connect(middle.address()));
        ASSERT_TRUE(delivers(inward.back(), middle));
    }
    ucp_ep_h outward = middle.connect(others[0].address());
    int events = -1;
    must(ucp_worker_get_efd(middle.worker(), &events));
    for (ucp_tag_t tag = 0; tag < 8; ++tag) {
        ASSERT_TRUE(delivers(outward, others[0]));
        for (ucp_tag_t i = 0; i < tag; ++i)
            ucp_worker_progress(middle.worker());
        const Pause asleep(middle);
        while (ucp_worker_arm(middle.worker()) != UCS_OK)
            ucp_worker_progress(middle.worker());
        must(sending(inward[1], 8, tag, 1).wait());
        ASSERT_TRUE(is_readable(events, deadline));
        ucp_worker_progress(middle.worker());
        EXPECT_TRUE(peek(middle, tag));
    }
}

TEST_F(Job, CopiesToItselfAtOnceButCallsBackOnlyInProgress)
{
    Pair p(self);
    settle();
    const Meter meter(p.a);
    const Transfer receive = receiving(p.a, small, 1);
    const Transfer send = sending(p.ab, small, 1, 7);
    EXPECT_TRUE(holds(receive.buffer, 7));
    EXPECT_EQ(receive.request->callbacks, 0);
    ucp_request_cancel(p.a.worker(), receive.request.handle());
    EXPECT_TRUE(receive.brings(small, 7));
    EXPECT_EQ(meter.count("eager"), 1U);

    const Transfer too_short = receiving(p.a, 8, 2);
    const Transfer too_long = sending(p.ab, small, 2, 8);
    EXPECT_EQ(too_short.wait(), UCS_ERR_MESSAGE_TRUNCATED);
}

TEST_F(Job, OvertakesNoEarlierMessageToItself)
{
    Pair p(self);
    const std::array sizes{size_t{8}, large, size_t{8}, 4 * kib, size_t{8}, medium, small};
    for (const Arrival arrival : both_arrivals) {
        std::vector<Transfer> sends;
        std::vector<Transfer> receives;
        for (size_t i = 0; i < sizes.size() && arrival == Arrival::expected; ++i)
            receives.push_back(receiving(p.a, large, 1));
        for (size_t i = 0; i < sizes.size(); ++i)
            sends.push_back(sending(p.ab, sizes[i], 1, i + 1));
        while (receives.size() < sizes.size())
            receives.push_back(receiving(p.a, large, 1));
        for (size_t i = 0; i < sizes.size(); ++i)
            EXPECT_TRUE(receives[i].brings(sizes[i], i + 1)) << i;
        EXPECT_TRUE(all_succeed(sends));
    }
}

TEST_F(Job, DoesNotSleepOnAMessageToItself)
{
    Pair p(self, {.features = wakeup_features});
    settle();
    const Transfer send = sending(p.ab, small, 1, 7);
    EXPECT_EQ(ucp_worker_arm(p.a.worker()), UCS_ERR_BUSY);
    EXPECT_TRUE(receiving(p.a, small, 1).brings(small, 7));
}

/// The median of the progress calls that each message of a ping-pong takes, with no yield here.
size_t calls_for_a_turn(const Channel& channel, bool begins, int cpu)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    must_syscall(sched_setaffinity(0, sizeof only, &only));
    const Node node(shm);
    channel.send(node.address());
    ucp_ep_h ep = node.connect(channel.receive());
    must(flush(ep).wait());
    std::vector<size_t> calls(101);
    for (size_t& count : calls) {
        const Transfer receive = receiving(node, 8, 1);
        if (begins)
            must(sending(ep, 8, 1, 1).wait());
        for (; !receive.request.done(); ++count)
            ucp_worker_progress(node.worker());
        if (!begins)
            must(sending(ep, 8, 1, 1).wait());
    }
    channel.send();
    channel.receive();
    std::ranges::sort(calls);
    return calls[calls.size() / 2];
}

/// A time slice is worth tens of thousands of calls.
TEST_F(Job, GivesItsCoreToThePeerThatItWaitsFor)
{
    const int cpu = must_syscall(sched_getcpu());
    Child pair([&](const Channel&) {
        Child second([&](const Channel& channel) { calls_for_a_turn(channel, false, cpu); });
        EXPECT_LT(calls_for_a_turn(second, true, cpu), 1000U);
        EXPECT_TRUE(second.succeeds());
    });
    EXPECT_TRUE(pair.succeeds());
}

} // namespace
} // namespace weft::test
