// Handlers that run on the service's second thread, under no lock.
#include "log_capture.h"
#include "waiting.h"

#include "ucs/os/service.h"

#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <optional>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

constexpr Service::Thread as_chore = Service::Thread::chores;

unsigned count_chore_threads()
{
    unsigned count = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(task.path() / "comm") >> name;
        count += name == "weft-chores" ? 1 : 0;
    }
    return count;
}

class ChoreThread : public testing::Test {
protected:
    /// A chore's body, which lasts until the test sets `may_end`.
    void block()
    {
        is_blocked = true;
        EXPECT_TRUE(eventually([&] { return may_end.load(); }));
        is_blocked = false;
    }

    void expect_timer_fires(Service::Thread thread)
    {
        std::atomic<bool> has_fired = false;
        const auto note = [&] { has_fired = true; };
        Service::Timer timer(service, note, thread);
        timer.start(1ms);
        EXPECT_TRUE(eventually([&] { return has_fired.load(); }));
    }

    Service service;
    std::atomic<bool> is_blocked = false;
    std::atomic<bool> may_end = false;
    std::atomic<int> calls = 0;
};

TEST_F(ChoreThread, StartsWithTheFirstChoreAndBlocksSignals)
{
    const auto check_signals = [&] {
        sigset_t blocked;
        pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
        EXPECT_EQ(sigismember(&blocked, SIGINT), 1);
        ++calls;
    };
    Service::Timer chore(service, check_signals, as_chore);
    expect_timer_fires(Service::Thread::service);
    EXPECT_TRUE(eventually([] { return count_chore_threads() == 0; }));
    {
        const Service::Lock held = service.lock();
        chore.fire(); // So the thread is started by one whose signals are open.
    }
    EXPECT_TRUE(eventually([&] { return calls == 1; }));
    EXPECT_EQ(count_chore_threads(), 1U);
}

TEST_F(ChoreThread, ABlockedChoreHoldsUpNoHandlerAndNoTicker)
{
    const auto work = [&] {
        block();
        return false;
    };
    Ticker blocked(service, work, as_chore);
    blocked.start();
    ASSERT_TRUE(eventually([&] { return is_blocked.load(); }));

    const EventFd bell;
    const Service::Watch watch(service, bell.fd(), EPOLLIN, [&] { calls += bell.reset(); });
    bell.signal();
    EXPECT_TRUE(eventually([&] { return calls == 1; }));
    expect_timer_fires(Service::Thread::service);
    const auto count = [&] { return ++calls < 2; };
    Ticker queued(service, count, as_chore);
    queued.start();
    blocked.start();
    EXPECT_TRUE(is_blocked);

    may_end = true;
    EXPECT_TRUE(eventually([&] { return calls >= 2; }));
}

TEST_F(ChoreThread, APostponedTimerHoldsUpNoOtherAndAStoppedOneStaysSo)
{
    Service::Timer postponed(service, [&] { calls += 100; });
    Service::Timer other(service, [&] { ++calls; });
    postponed.postpone(0ms);
    postponed.start(1h);
    other.start(2ms);
    postponed.postpone(2h);
    EXPECT_TRUE(eventually([&] { return calls != 0; }));
    EXPECT_EQ(calls, 1);
    postponed.postpone(0ms);
    EXPECT_TRUE(eventually([&] { return calls == 101; }));
}

TEST_F(ChoreThread, ATickerStartsWhileAnotherThreadHoldsTheLock)
{
    const auto count = [&] { return ++calls < 3; };
    Ticker ticker(service, count, as_chore);
    Service::Timer holder(service, [&] { block(); });
    holder.start(0ms);
    ASSERT_TRUE(eventually([&] { return is_blocked.load(); }));
    ticker.start();
    EXPECT_TRUE(is_blocked);
    may_end = true;
    EXPECT_TRUE(eventually([&] { return calls >= 3; }));
}

TEST_F(ChoreThread, StoppingWaitsForAChoreThatRestartsItselfEvenUnderTheLock)
{
    std::optional<Service::Timer> chore;
    const auto work = [&] {
        block();
        chore->start(0ms);
        ++calls;
    };
    chore.emplace(service, work, as_chore).start(0ms);
    ASSERT_TRUE(eventually([&] { return is_blocked.load(); }));
    {
        const Service::Lock held = service.lock();
        may_end = true;
        chore->stop();
        EXPECT_EQ(calls, 1);
    }
    expect_timer_fires(as_chore);
    EXPECT_EQ(calls, 1);
}

TEST_F(ChoreThread, AChoreThatIsDueIsDestroyedWithoutWaitingForAnother)
{
    const auto work = [&] { block(); };
    Service::Timer blocked(service, work, as_chore);
    blocked.start(0ms);
    ASSERT_TRUE(eventually([&] { return is_blocked.load(); }));
    {
        const auto count = [&] { ++calls; };
        Service::Timer due(service, count, as_chore);
        due.start(0ms);
        expect_timer_fires(Service::Thread::service);
    }
    EXPECT_TRUE(is_blocked);
    may_end = true;
    expect_timer_fires(as_chore);
    EXPECT_EQ(calls, 0);
}

TEST_F(ChoreThread, TickersAreDestroyedInEveryState)
{
    for (int round = 0; round < 100; ++round) {
        const auto ticks = std::make_unique<int>(); // A sanitizer would see a late tick.
        const auto count = [&] { return ++*ticks < round % 3; };
        Ticker ticker(service, count, as_chore);
        ticker.start();
        std::this_thread::sleep_for(round % 25 * 100us);
    }
}

TEST_F(ChoreThread, WithoutAThreadTheServiceThreadWarnsAndDoesTheChore)
{
    LogCapture log;
    pthread_attr_t usual;
    pthread_attr_t impossible;
    pthread_getattr_default_np(&usual);
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
    ASSERT_EQ(pthread_setattr_default_np(&impossible), 0);
    expect_timer_fires(as_chore);
    pthread_setattr_default_np(&usual);
    pthread_attr_destroy(&usual);
    pthread_attr_destroy(&impossible);
    EXPECT_NE(log.take().find("ulimit -u"), std::string::npos);

    expect_timer_fires(as_chore);
    EXPECT_EQ(count_chore_threads(), 1U);
}

} // namespace
} // namespace weft::test
