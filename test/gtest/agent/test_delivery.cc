// What "done" promises when connections break, and the limits on what waits.
#include "support.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace weft::test::agents {
namespace {

using Messages = std::vector<std::string>;

Transfer notifying(Agent& from, const std::string& to, const std::string& message)
{
    return from.write(from.prepare(Kind::dram, {}), from.prepare(to, Kind::dram, {}), {message});
}

/// Neither agent has a progress thread, so a test decides which of them has seen what.
class Delivery : public ApiTest {
protected:
    Delivery()
    {
        introduce(a, b);
        complete(a.write(whole(a, source.region), whole(a, target.region)));
    }

    static agent::Options by_hand()
    {
        agent::Options options = over(tcp, false);
        options.linger = 20ms;
        options.workers = 2;
        return options;
    }

    static void run_dry(Agent& agent)
    {
        for (int idle = 0; idle < 100; idle = agent.progress() ? 0 : idle + 1) {
        }
    }

    void complete(Transfer transfer)
    {
        wait_until([&] { return b.progress(), transfer.poll() != State::in_progress; });
        finish(transfer);
    }

    /// Its bytes are in place, and its notification is in b's socket.
    Transfer write_until_notifying(const std::string& message)
    {
        Transfer transfer = a.write(whole(a, source.region), whole(a, target.region), {message});
        for (Agent* agent : {&a, &b, &a})
            run_dry(*agent);
        return transfer;
    }

    /// All that b has been sent up to a last notification, which is left out.
    Messages all_delivered()
    {
        complete(notifying(a, "b", "last"));
        Messages all = messages(b);
        EXPECT_EQ(all.back(), "last");
        all.pop_back();
        return all;
    }

    Agent a{"a", by_hand()};
    Agent b{"b", by_hand()};
    Dram source{a, block, 1};
    Dram target{b, block};
};

TEST_F(Delivery, NotificationsThatAResetLosesAreSentAgain)
{
    a.notify("b", "earlier");
    Transfer transfer = write_until_notifying("written");
    a.notify("b", "later");
    run_dry(a);
    EXPECT_EQ(transfer.poll(), State::in_progress);
    reset_connections();
    complete(transfer);
    EXPECT_EQ(all_delivered(), (Messages{"earlier", "written", "later"}));
}

TEST_F(Delivery, NotificationsWhoseReceiptsAreLostArriveOnce)
{
    Transfer transfer = write_until_notifying("written");
    a.notify("b", "later");
    run_dry(a);
    EXPECT_EQ(messages(b, 2), (Messages{"written", "later"}));
    run_dry(b);
    reset_connections();
    complete(transfer);
    EXPECT_EQ(all_delivered(), Messages{});
}

TEST_F(Delivery, TransferFailsIfItsPeerGoesBeforeTheNotification)
{
    Transfer transfer = write_until_notifying("written");
    a.notify("b", "later");
    run_dry(a);
    reset_connections();
    b.close();
    EXPECT_REFUSED(transfer.wait(deadline), disconnected, "notification may not have arrived");
    EXPECT_REFUSED(a.notify("b", "more"), disconnected, "earlier notifications have not reached");
}

TEST_F(Delivery, TransferWhoseNotificationHasLeftIsNeverCalledCanceled)
{
    Transfer transfer = write_until_notifying("written");
    source.region.deregister();
    EXPECT_REFUSED(transfer.wait(deadline), disconnected, "notification may not have arrived");
}

TEST_F(Delivery, ClosingSaysWhatWasNotConfirmed)
{
    a.notify("b", "unread");
    testing::internal::CaptureStderr();
    a.close();
    EXPECT_TRUE(contains(testing::internal::GetCapturedStderr(),
                         "agent 'b' has not confirmed 1 of its notifications"));
}

TEST_F(Delivery, AbandonedWriteNeverLandsOnALaterOne)
{
    constexpr size_t size = 512 * kib; // The sockets hold it, and reading it takes several calls.
    Dram big_target(b, size);
    introduce(a, b);
    const agent::RegionInfo& there = big_target.region.info();
    const List last_block = a.prepare(there, Descriptors{there.at(size - block, block)});
    const Indices order = shuffled(size / block);
    for (const unsigned later_worker : {0, 1}) {
        const auto write_last_block = [&](unsigned worker) {
            return a.write(whole(a, source.region), last_block, {.worker_id = worker});
        };
        complete(write_last_block(0));
        complete(write_last_block(1));
        Dram stale(a, size, 2);
        Transfer abandoned = a.write({blocks_of(a, stale.region), order},
                                     {blocks_of(a, big_target.region), order}, {.worker_id = 0});
        stale.region.deregister();
        EXPECT_EQ(abandoned.poll(), State::canceled);

        Transfer later = write_last_block(later_worker);
        EXPECT_FALSE(later.wait(50ms));
        complete(later);
        run_dry(b);
        EXPECT_TRUE(holds(big_target.buffer.bytes().last(block), 1)) << later_worker;
    }
}

using Receipt = ApiTest;

/// The messages behind the first keep the receiver's progress thread busy while it exits.
TEST_F(Receipt, LeavesThoughTheReceiverExitsOnTheNotification)
{
    for (int round = 0; round < 10; ++round) {
        Child receiver([](const Channel& parent) {
            Agent b("b", over(tcp));
            parent.send(b.metadata());
            messages(b);
            messages(b);
            _exit(0);
        });
        Agent a("a", over(tcp));
        a.add_peer(receiver.receive());
        finish(notifying(a, "b", "connected"));
        std::this_thread::sleep_for(10ms); // For the receiver's own thread to stop polling.
        stop(receiver);
        Transfer last = notifying(a, "b", "exit");
        for (int i = 0; i < 300; ++i)
            a.notify("b", "x");
        kill(receiver.pid(), SIGCONT);
        finish(last);
    }
}

class Limits : public TransportTest {
protected:
    Limits() { introduce(a, b); }

    static std::string numbered(size_t number)
    {
        std::string message = std::to_string(number);
        message.resize(mib, ' ');
        return message;
    }

    Agent a{"a", over(GetParam())};
    Agent b{"b", over(GetParam())};
};
INSTANTIATE_OVER(Limits, remote_transports);

TEST_P(Limits, FloodIsRefusedAndNothingAcceptedIsLost)
{
    constexpr size_t fit = agent::max_pending_notification_bytes / mib - 1;
    size_t sent = 0;
    while (sent < fit)
        finish(notifying(a, "b", numbered(sent++)));
    EXPECT_REFUSED(notifying(a, "b", numbered(0)).wait(deadline), no_space, "must take first");
    while (sent < 2 * fit)
        a.notify("b", numbered(sent++));
    EXPECT_REFUSED(a.notify("b", numbered(0)), no_space, "64 MiB of notifications already wait");
    EXPECT_REFUSED(notifying(a, "b", numbered(0)), no_space, "already wait");
    EXPECT_REFUSED(notifying(a, "b", "small, but behind them").wait(deadline), no_space, "refuses");

    const Messages all = messages(b, sent);
    ASSERT_EQ(all.size(), sent);
    for (size_t i = 0; i < sent; ++i)
        ASSERT_TRUE(all[i] == numbered(i)) << i;
    finish(notifying(a, "b", "room again"));
    EXPECT_EQ(messages(b), Messages{"room again"});
}

TEST_P(Limits, NotificationHasAGreatestLength)
{
    std::string longest(agent::max_notification_bytes, 'x');
    finish(notifying(a, "b", longest));
    EXPECT_TRUE(b.notifications().at(0).message == longest);
    longest += 'x';
    EXPECT_REFUSED(a.notify("b", longest), invalid_argument, "at most 16777216 bytes");
    EXPECT_REFUSED(notifying(a, "b", longest), invalid_argument, "at most 16777216 bytes");
}

TEST_P(Limits, SenderWithoutAProgressThreadCanDoNothingButNotify)
{
    Agent busy("busy", over(GetParam(), false));
    busy.add_peer(b.metadata());
    finish(notifying(busy, "b", "connected"));
    messages(b);
    for (int batch = 0; batch < 100; ++batch) {
        for (int i = 0; i < 100; ++i)
            busy.notify("b", "x");
        wait_until([&] { return busy.notify("b", "y"), !b.notifications().empty(); });
    }
}

/// test/hot_path counts the instructions of a backlog of notified transfers.
using Growth = ApiTest;

/// It is so large that a cost which grew with the square would run into the deadline of the wait.
TEST_F(Growth, OfPrepareAmongNestedRegionsIsLinear)
{
    constexpr size_t count = 20'000;
    Agent a("a", over(self, false));
    Dram pool(a, 2 * count);
    std::vector<agent::Region> inner;
    inner.reserve(count);
    for (size_t i = 0; i < count; ++i)
        inner.push_back(a.register_memory(Kind::dram, pool.buffer.data() + 2 * i, 1));
    const Descriptors last_gap(count, pool.region.info().at(2 * count - 1, 1));
    size_t prepared = 0;
    wait_until([&] { return (prepared += a.prepare(Kind::dram, last_gap).size()) == 20 * count; });
}

} // namespace
} // namespace weft::test::agents
