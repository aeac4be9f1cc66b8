// What happens while a side makes no call: delivery, flow control and wake-up.
#include "support/am.h"
#include "support/counters.h"
#include "support/process.h"

#include <sys/epoll.h>
#include <sys/resource.h>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

using Delivery = TransportTest;
INSTANTIATE_OVER(Delivery, remote_transports);

TEST_P(Delivery, R12CompletedSendArrivesWithNoFurtherCallByTheSender)
{
    Pair p(GetParam());
    for (const size_t size : sizes_from_empty) {
        std::vector<Transfer> receives;
        std::vector<Transfer> sends;
        for (size_t i = 0; i < 50; ++i) {
            receives.push_back(receiving(p.b, size, i));
            sends.push_back(sending(p.ab, size, i, i));
        }
        ASSERT_TRUE(all_succeed(sends));
        const Pause silent(p.a);
        for (size_t i = 0; i < receives.size(); ++i)
            ASSERT_TRUE(receives[i].brings(size, i)) << size << " bytes, message " << i;
    }
}

TEST_P(Delivery, R12SmallSendOnAConnectingEndpointIsCompleteAtOnceAndArrives)
{
    if (GetParam() == tcp) {
        SKIP_ON_OPENUCX("queues sends until the sender has progressed the connection");
    }
    Child sender([&](const Channel& parent) {
        const Node node(GetParam());
        const Pause never_progressed(node);
        EXPECT_OK(sending(node.connect(parent.receive()), small, 1, 1).request.status());
        parent.receive();
    });
    const Node node(GetParam());
    sender.send(node.address());
    EXPECT_TRUE(receiving(node, small, 1).brings(small, 1));
    sender.send();
    EXPECT_TRUE(sender.succeeds());
}

TEST_P(Delivery, BurstLeavesWithNoFurtherCallEvenIfReportedInProgress)
{
    Pair p(GetParam());
    for (const uint32_t hint : std::array<uint32_t, 2>{0, UCP_OP_ATTR_FLAG_MULTI_SEND}) {
        std::vector<Transfer> sends;
        for (size_t i = 0; i < 20; ++i)
            sends.push_back(sending(p.ab, small, 1, i, Params().attr(hint)));
        {
            const Pause computing(p.a);
            for (size_t i = 0; i < sends.size(); ++i)
                ASSERT_TRUE(receiving(p.b, small, 1).brings(small, i)) << i;
        }
        EXPECT_TRUE(all_succeed(sends));
    }
}

TEST_P(Delivery, RealProcessesExchangeEverySizeUnderEachScheme)
{
    for (const char* scheme : {"auto", "get_zcopy", "put_zcopy", "am"}) {
        const auto exchange = [&](const Channel& other) {
            const Node node(GetParam(), {.settings = {{"RNDV_SCHEME", scheme}}});
            other.send(node.address());
            ucp_ep_h ep = node.connect(other.receive());
            for (const size_t size : {size_t{0}, small, medium, large, 9 * mib + 1})
                EXPECT_TRUE(delivers(ep, node, size)) << scheme << ", " << size << " bytes";
            other.send();
            other.receive();
        };
        Child child(exchange);
        exchange(child);
        EXPECT_TRUE(child.succeeds());
    }
}

TEST_P(Delivery, FloodPastTheUnexpectedBudgetBecomesRendezvousAndStaysInOrder)
{
    SKIP_ON_OPENUCX("has no limit on unexpected messages");
    constexpr size_t size = 4 * kib;
    constexpr size_t count = 4 * mib / size;
    Pair p(GetParam(), {.settings = {{"UNEXPECTED_BUDGET", "1M"}}});
    const Meter meter(p.a);
    std::vector<Transfer> sends;
    for (size_t i = 0; i < count; ++i) {
        sends.push_back(sending(p.ab, size, i, i));
        await_arrival(p.b, i);
    }
    settle();
    EXPECT_FALSE(sends.back().request.done());
    EXPECT_TRUE(receiving(p.b, size, count - 1).brings(size, count - 1));
    for (size_t i = 0; i < count - 1; ++i)
        ASSERT_TRUE(receiving(p.b, size, 0, 0).brings(size, i)) << i;
    EXPECT_TRUE(all_succeed(sends));
    EXPECT_GT(meter.count("eager"), 0);
    EXPECT_LE(meter.count("eager") * size, mib + size);
    EXPECT_EQ(meter.count("eager") + meter.count("rndv/"), count);

    settle();
    const Meter drained(p.a);
    EXPECT_TRUE(delivers(p.ab, p.b, size));
    EXPECT_TRUE(drained.started(GetParam(), "eager", size));
}

class Wakeup : public TransportTest {
protected:
    Wakeup() { must(ucp_worker_get_efd(p.b.worker(), &fd)); }

    static void arm(const Node& node)
    {
        settle();
        wait_until([&] { return ucp_worker_arm(node.worker()) == UCS_OK; });
    }

    /// Only the other side is progressed meanwhile.
    static bool wakes(const Node& node, int descriptor)
    {
        const Pause asleep(node);
        return eventually([&] { return is_readable(descriptor); });
    }

    Pair p{GetParam(), {.features = wakeup_features}};
    int fd = -1;
};
INSTANTIATE_OVER(Wakeup, remote_transports);

TEST_P(Wakeup, DescriptorIsQuietUntilAMessageComesAndQuietAgainAfterwards)
{
    for (const size_t size : sizes_from_empty) {
        arm(p.b);
        EXPECT_FALSE(is_readable(fd, 10ms));
        const Transfer out = sending(p.ab, size, 1, size);
        EXPECT_TRUE(wakes(p.b, fd));
        EXPECT_TRUE(receiving(p.b, size, 1).brings(size, size));
        EXPECT_OK(out.wait());
    }
}

TEST_P(Wakeup, MessageThatCameBeforeArmingIsNotLost)
{
    arm(p.b);
    for (int round = 0; round < 3; ++round) {
        const Transfer in = receiving(p.b, small, 1);
        {
            const Pause busy(p.b);
            EXPECT_OK(sending(p.ab, small, 1, 1).wait());
        }
        const ucs_status_t status = ucp_worker_arm(p.b.worker());
        EXPECT_TRUE(status == UCS_ERR_BUSY || (status == UCS_OK && wakes(p.b, fd)));
        EXPECT_TRUE(in.brings(small, 1));
    }
}

TEST_P(Wakeup, AccessThatTheTargetMustPerformWakesIt)
{
    const Window window(p.b, p.ab, Memory::heap, 8);
    fetch_add(p.ab, window.at(), 1);
    arm(p.b);
    uint64_t one = 1;
    const Request add = atomic(p.ab, UCP_ATOMIC_OP_ADD, bytes_of(one), window.at());
    EXPECT_TRUE(wakes(p.b, fd));
    EXPECT_OK(flushed(p.ab, add));
}

TEST_P(Wakeup, SignalWakesTheDescriptorOnce)
{
    arm(p.b);
    EXPECT_OK(ucp_worker_signal(p.b.worker()));
    EXPECT_TRUE(is_readable(fd, deadline));
    arm(p.b);
    EXPECT_FALSE(is_readable(fd));
}

TEST_P(Wakeup, SignalBeforeArmingIsNotLost)
{
    arm(p.b);
    EXPECT_OK(ucp_worker_signal(p.b.worker()));
    EXPECT_TRUE(ucp_worker_arm(p.b.worker()) == UCS_ERR_BUSY || is_readable(fd));
    EXPECT_OK(ucp_worker_signal(p.b.worker()));
    EXPECT_OK(ucp_worker_wait(p.b.worker()));
}

TEST_P(Wakeup, EventsGoToTheCallersEpollSetWithItsUserData)
{
    const Descriptor epoll(epoll_create1(0));
    Options options{.features = wakeup_features};
    options.worker.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA;
    options.worker.event_fd = epoll.get();
    options.worker.user_data = this;
    const Node node(GetParam(), options);
    EXPECT_ERROR(ucp_worker_get_efd(node.worker(), &fd));
    ucp_ep_h ep = p.a.connect(node.address());
    ASSERT_TRUE(delivers(ep, node));

    arm(node);
    EXPECT_FALSE(is_readable(epoll.get()));
    const Transfer out = sending(ep, small, 1, 1);
    ASSERT_TRUE(wakes(node, epoll.get()));
    epoll_event event{};
    EXPECT_EQ(epoll_wait(epoll.get(), &event, 1, 0), 1);
    EXPECT_TRUE(event.data.ptr == this);
    EXPECT_TRUE(receiving(node, small, 1).brings(small, 1));
    EXPECT_OK(close_endpoint(ep).wait());
}

struct Usage {
    Usage()
    {
        rusage usage{};
        must_syscall(getrusage(RUSAGE_SELF, &usage));
        for (const timeval& time : {usage.ru_utime, usage.ru_stime})
            cpu += std::chrono::seconds(time.tv_sec) + std::chrono::microseconds(time.tv_usec);
        sleeps = usage.ru_nvcsw;
    }

    std::chrono::microseconds cpu{};
    long sleeps = 0;
};

TEST_P(Wakeup, NoThreadSpinsOrTicksWhileWorkersAreIdle)
{
    constexpr auto idle_time = 300ms;
    for (const size_t size : sizes_of_each_protocol)
        ASSERT_TRUE(delivers(p.ab, p.b, size));
    arm(p.a);
    arm(p.b);
    std::atomic<bool> signalled = false;
    const Usage before;
    const std::jthread alarm_clock([&] {
        std::this_thread::sleep_for(idle_time);
        signalled = true;
        EXPECT_OK(ucp_worker_signal(p.b.worker()));
    });
    EXPECT_OK(ucp_worker_wait(p.b.worker()));
    const Usage after;
    EXPECT_TRUE(signalled);
    // A busy machine cannot raise either figure. A spin or a millisecond timer would, far beyond.
    EXPECT_LT(after.cpu - before.cpu, idle_time / 4);
    EXPECT_LT(after.sleeps - before.sleeps, 50);
}

} // namespace
} // namespace weft::test
