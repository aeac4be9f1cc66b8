// What wakes a worker that sleeps on its links: messages, room, a close and a death.
#include "link_fixture.h"

#include <poll.h>

namespace weft::test {
namespace {

using uct::Hint;

bool is_woken(uct::Bare& worker, std::chrono::milliseconds limit = patience)
{
    std::array<pollfd, 2> fds{
        {{worker.transport().event_fd(), POLLIN, 0}, {worker.wakeup().fd(), POLLIN, 0}}};
    return poll(fds.data(), fds.size(), static_cast<int>(limit.count())) > 0;
}

/// Progresses only until arming succeeds, and then sleeps. False if a wake-up was lost.
bool sleep_until(uct::Bare& worker, const std::function<bool()>& condition)
{
    bool lost = false;
    return eventually([&] {
               worker.transport().progress();
               worker.wakeup().reset();
               lost = !condition() && worker.transport().arm() && !is_woken(worker);
               return lost || condition();
           }) &&
           !lost;
}

/// Leaves the worker armed, with nothing to wake it.
bool fall_asleep(uct::Bare& worker)
{
    return eventually([&] {
        worker.transport().progress();
        worker.wakeup().reset();
        return worker.transport().arm() && !is_woken(worker, {});
    });
}

class WakeUp : public LinkTest {
protected:
    WakeUp() { sleeps = true; }
};

TEST_P(WakeUp, ComesWithEachMessage)
{
    for (std::size_t i = 0; i < 20; ++i) {
        ASSERT_TRUE(fall_asleep(workers->far()));
        send(numbered(i), i % 2 == 0 ? Hint::now : Hint::part);
        ASSERT_TRUE(is_woken(workers->far()));
        expect_delivery();
    }
}

TEST_P(WakeUp, IsNotLostForAMessageThatCameBeforeArming)
{
    send(numbered(1));
    EXPECT_TRUE(!workers->far().transport().arm() || is_woken(workers->far()));
}

TEST_P(WakeUp, ArmingSendsWhatIsHeld)
{
    send(numbered(1), Hint::part);
    workers->near().transport().arm();
    EXPECT_EQ(a.link->flush(flushed), UCS_OK);
}

TEST_P(WakeUp, ComesWithRoomForASenderThatWasArmedFirst)
{
    ASSERT_TRUE(fall_asleep(workers->near()));
    fill(uct::max_message);
    EXPECT_TRUE(eventually([&] {
        workers->far().transport().progress();
        return is_woken(workers->near(), {});
    }));
}

TEST_P(WakeUp, ComesOnALinkThatStartedAfterArming)
{
    a.link.reset();
    b.link.reset();
    workers->join(a, b);
    ASSERT_TRUE(fall_asleep(workers->far()));
    b.start();
    send(numbered(1));
    EXPECT_TRUE(is_woken(workers->far()));
}

TEST_P(WakeUp, ComesWithThePeersCloseAndThenStops)
{
    ASSERT_TRUE(fall_asleep(workers->far()));
    a.link->close();
    ASSERT_TRUE(is_woken(workers->far()));
    EXPECT_TRUE(sleep_until(workers->far(), [&] { return !b.errors.empty(); }));
    EXPECT_TRUE(fall_asleep(workers->far()));
}

/// Each worker has a thread of its own, and sleeps whenever it has nothing to do.
class LinkThreads : public WakeUp {
protected:
    /// Returns false if a wake-up was lost.
    static bool send_asleep(uct::Bare& worker, End& end, const Message& message)
    {
        for (end.writables = 0; end.send(message, Hint::more) == UCS_ERR_NO_RESOURCE;
             end.writables = 0) {
            if (!sleep_until(worker, [&] { return end.writables != 0; })) {
                return false;
            }
        }
        return true;
    }
};

TEST_P(LinkThreads, PingPongLosesNoWakeUp)
{
    constexpr std::size_t rounds = 1000;
    const auto play = [](uct::Bare& worker, End& end, std::size_t lead) {
        for (std::size_t i = 0; i < rounds; ++i) {
            ASSERT_TRUE(sleep_until(worker, [&] { return end.messages.size() >= i + lead; }));
            ASSERT_EQ(end.send(numbered(i)), UCS_OK);
        }
    };
    std::thread peer([&] { play(workers->far(), b, 1); });
    play(workers->near(), a, 0);
    peer.join();
    EXPECT_EQ(b.messages.size(), rounds);
}

TEST_P(LinkThreads, StreamLosesNoWakeUp)
{
    for (std::size_t i = 0; i < 1500; ++i) {
        sent.push_back(numbered(i, i * 977 % 40000));
    }
    std::thread peer([&] {
        EXPECT_TRUE(sleep_until(workers->far(), [&] { return b.messages.size() == sent.size(); }));
    });
    EXPECT_TRUE(std::all_of(sent.begin(), sent.end(), [&](const Message& message) {
        return send_asleep(workers->near(), a, message);
    }));
    peer.join();
    EXPECT_TRUE(b.messages == sent);
}

using PeerProcess = KindTest;

TEST_P(PeerProcess, DeathIsReportedAfterItsLastMessages)
{
    for (const bool sleeps : {false, true}) {
        Child child([](const Channel& channel) {
            const auto worker = GetParam().open();
            End end;
            end.link = worker->connect(channel.receive());
            await_readiness(*end.link);
            channel.send(bytes_of(end.send(numbered(1, 3000))));
            channel.receive();
        });
        const auto worker = GetParam().open(sleeps);
        child.channel().send(worker->address());
        End end;
        end.link = worker->accept();
        ASSERT_EQ(load<Status>(child.channel().receive().data()), UCS_OK);
        end.start();
        child.kill();
        const auto has_failed = [&] {
            worker->transport().progress();
            return !end.errors.empty();
        };
        ASSERT_TRUE(sleeps ? sleep_until(*worker, has_failed) : eventually(has_failed));
        EXPECT_TRUE(end.messages == std::vector{numbered(1, 3000)});
        EXPECT_EQ(end.errors, std::vector{UCS_ERR_CONNECTION_RESET});
        EXPECT_FALSE(end.link->is_peer_open());
    }
}

INSTANTIATE_TEST_SUITE_P(, WakeUp, all_kinds, testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, LinkThreads, remote_kinds, testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, PeerProcess, remote_kinds, testing::PrintToStringParamName());

} // namespace
} // namespace weft::test
