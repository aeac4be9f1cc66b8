// Sockets, mappings, the service thread and the spin lock.
#include "log_capture.h"
#include "waiting.h"

#include "ucs/os/far_copy.h"
#include "ucs/os/mapping.h"
#include "ucs/os/network.h"
#include "ucs/os/service.h"
#include "ucs/os/spin.h"
#include "ucs/os/string_move.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <optional>

namespace weft::test {
namespace {

using namespace std::chrono_literals;

SocketAddress parsed(const char* text, std::uint16_t port = 0)
{
    sockaddr_in6 six{AF_INET6, htons(port), 0, {}, 0};
    EXPECT_EQ(inet_pton(AF_INET6, text, &six.sin6_addr), 1);
    return {reinterpret_cast<const sockaddr*>(&six), sizeof six};
}

TEST(SocketAddress, PrintsEachFamily)
{
    EXPECT_EQ(SocketAddress::loopback(AF_INET, 80).text(), "127.0.0.1:80");
    EXPECT_EQ(SocketAddress::any(AF_INET, 0).text(), "0.0.0.0:0");
    EXPECT_EQ(SocketAddress::loopback(AF_INET6, 65535).text(), "[::1]:65535");
    EXPECT_EQ(SocketAddress::abstract(0xabc).text(), "@weft-0000000000000abc");
    EXPECT_EQ(parsed("::ffff:192.0.2.1", 7).text(), "192.0.2.1:7");
}

TEST(SocketAddress, KnowsLoopbackAndSubnets)
{
    EXPECT_TRUE(parsed("::ffff:127.9.9.9").is_loopback());
    EXPECT_TRUE(parsed("::1").is_loopback());
    EXPECT_FALSE(parsed("7f00::1").is_loopback());
    EXPECT_FALSE(SocketAddress::abstract(1).is_loopback());
    const Interface eth{"eth", parsed("::ffff:192.0.2.1"), parsed("::ffff:255.255.255.128")};
    EXPECT_TRUE(eth.shares_subnet_with(parsed("::ffff:192.0.2.127")));
    EXPECT_FALSE(eth.shares_subnet_with(parsed("::ffff:192.0.2.128")));
    EXPECT_FALSE(eth.shares_subnet_with(parsed("c000:201::")));
}

TEST(SocketAddress, RefusesWhatIsNotAWholeIpAddress)
{
    const SocketAddress six = parsed("::1");
    const SocketAddress local = SocketAddress::abstract(1);
    EXPECT_THROW(SocketAddress(nullptr, six.size()), Error);
    EXPECT_THROW(SocketAddress(six.get(), six.size() - 1), Error);
    EXPECT_THROW(SocketAddress(local.get(), local.size()), Error);
}

TEST(Socket, ABusyPortIsNamed)
{
    const Fd first = listen_on(SocketAddress::loopback(AF_INET, 0));
    const SocketAddress address = SocketAddress::local_of(first.get());
    EXPECT_TRUE(SocketAddress::peer_of(first.get()).empty());
    try {
        listen_on(address);
        FAIL() << "two sockets listen on one port";
    } catch (const Error& error) {
        EXPECT_EQ(error.status(), UCS_ERR_BUSY);
        EXPECT_NE(std::string(error.what()).find(address.text()), std::string::npos);
    }
}

TEST(Socket, CarriesASharedFileAndThenItsClose)
{
    auto [sender, receiver] = open_socket_pair();
    const Fd file = create_shared_file("test");
    grow_shared_file(file, page_size());
    *Mapping::of_file(file, 0, page_size()).as<int>() = 42;
    ASSERT_EQ(send_with_fd(sender.get(), bytes_of('x'), file.get()), 1);
    EXPECT_FALSE(has_hung_up(receiver.get()));
    sender = {};
    EXPECT_TRUE(has_hung_up(receiver.get()));

    std::array<std::byte, 8> data{};
    Fd attached;
    ASSERT_EQ(receive_with_fd(receiver.get(), data, attached), 1);
    EXPECT_EQ(*Mapping::of_file(attached, 0, page_size()).as<int>(), 42);
    EXPECT_EQ(send_with_fd(receiver.get(), data, -1), -1) << "and no SIGPIPE";
}

TEST(Socket, AForkedChildKeepsNeitherEndOfAPair)
{
    const std::array<Fd, 2> pair = open_socket_pair();
    const pid_t child = fork();
    if (child == 0) {
        _exit(std::ranges::count_if(pair,
                                    [](const Fd& end) { return fcntl(end.get(), F_GETFD) >= 0; }));
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(send_with_fd(pair[0].get(), bytes_of('x'), -1), 1) << "the parent keeps both";
}

TEST(Mapping, RefusesAFileThatCouldFault)
{
    const Fd sealed = create_shared_file("test");
    grow_shared_file(sealed, page_size());
    EXPECT_THROW(grow_shared_file(sealed, 1), Error);
    EXPECT_THROW(Mapping::of_file(sealed, page_size(), 1), Error);
    const Fd unsealed(memfd_create("test", 0));
    grow_shared_file(unsealed, page_size());
    EXPECT_THROW(Mapping::of_file(unsealed, 0, 1), Error);
}

class ServiceThread : public testing::Test {
protected:
    /// Returns once a timer that starts now has fired, and so all that were due before it.
    void let_pass(Clock::duration delay)
    {
        std::atomic<bool> fired = false;
        Service::Timer timer(service, [&] { fired = true; });
        timer.start(delay);
        ASSERT_TRUE(eventually([&] { return fired.load(); }));
    }

    Service service;
    EventFd wakeup;
    std::atomic<int> calls = 0;
};

TEST_F(ServiceThread, TimersFireOnceAndInOrder)
{
    std::string order;
    Service::Timer restarted(service, [&] { order += 'r'; });
    Service::Timer stopped(service, [&] { order += 's'; });
    Service::Timer early(service, [&] { order += 'e'; });
    Service::Timer never(service, [&] { order += 'n'; });
    {
        const Service::Lock held = service.lock();
        never.start(Clock::duration::max());
        restarted.start(0ms);
        stopped.start(1ms);
        early.start(2ms);
        restarted.start(3ms);
        stopped.stop();
    }
    let_pass(10ms);
    EXPECT_EQ(order, "er");
}

TEST_F(ServiceThread, ATimerMayRestartOrDestroyItself)
{
    std::optional<Service::Timer> timer;
    timer.emplace(service, [&] { ++calls < 5 ? timer->start(0ms) : timer.reset(); });
    timer->start(0ms);
    ASSERT_TRUE(eventually([&] { return calls >= 5; }));
    let_pass(2ms);
    EXPECT_EQ(calls, 5);
}

TEST_F(ServiceThread, AWatchHearsOnlyWhatItAsksFor)
{
    const Service::Watch watch(service, wakeup.fd(), 0, [&] { calls += wakeup.reset() ? 1 : 0; });
    wakeup.signal();
    let_pass(2ms);
    EXPECT_EQ(calls, 0);
    watch.change(EPOLLIN);
    EXPECT_TRUE(eventually([&] { return calls == 1; }));
}

TEST_F(ServiceThread, AHandlerMayDestroyWatchesWhoseEventsAreDue)
{
    const EventFd other;
    std::list<Service::Watch> watches;
    {
        const Service::Lock held = service.lock();
        for (const EventFd* one : {&std::as_const(wakeup), &other}) {
            one->signal();
            watches.emplace_back(service, one->fd(), EPOLLIN, [&] {
                watches.clear();
                ++calls;
            });
        }
        service.assist(); // With the lock held, only this can have run a handler.
        EXPECT_EQ(calls, 1);
    }
    let_pass(2ms);
    EXPECT_EQ(calls, 1);
}

TEST_F(ServiceThread, AnExceptionIsLoggedAndSurvived)
{
    LogCapture log;
    Service::Timer timer(service, [] { throw Error(UCS_ERR_IO_ERROR, "it broke"); });
    timer.start(0ms);
    let_pass(1ms);
    EXPECT_NE(log.take().find("it broke"), std::string::npos);
}

TEST_F(ServiceThread, ATickerRunsWhileWorkIsLeftAndThenRests)
{
    Ticker ticker(service, [&] { return ++calls < 5; });
    ticker.start();
    ASSERT_TRUE(eventually([&] { return calls >= 5; }));
    let_pass(10ms);
    EXPECT_EQ(calls, 5);
}

TEST_F(ServiceThread, ATickerMissesNoStart)
{
    std::atomic<bool> is_pending = false;
    Ticker ticker(service, [&] { return is_pending = false; });
    for (int round = 0; round < 100; ++round) {
        std::this_thread::sleep_for(round % 25 * 100us); // Meets the ticker in each of its states.
        is_pending = true;
        ticker.start();
        ASSERT_TRUE(eventually([&] { return !is_pending; }));
    }
}

TEST(SpinLockThreads, ExcludesOthersButNotItsHolder)
{
    constexpr int turns = 20000;
    RecursiveSpinLock lock;
    int count = 0;
    std::array<std::thread, 3> threads;
    for (std::thread& thread : threads) {
        thread = std::thread([&] {
            for (int turn = 0; turn < turns; ++turn) {
                if (turn % 2 == 0 || !lock.try_lock_to_poll()) {
                    lock.lock();
                }
                const std::lock_guard outer(lock, std::adopt_lock);
                const int seen = count;
                {
                    const std::lock_guard inner(lock);
                    ASSERT_TRUE(lock.try_lock_to_poll());
                    lock.unlock();
                }
                if (turn % 1000 == 0) {
                    std::this_thread::yield();
                }
                count = seen + 1;
            }
        });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    EXPECT_EQ(count, 3 * turns);
}

TEST(StringMove, IsAvoidedWithNoByteLostAtAnyDistance)
{
    ByteVector memory(64 * kib);
    for (std::size_t distance = 0; distance < 40; ++distance) {
        for (std::size_t i = 0; i < memory.size(); ++i) {
            memory[i] = static_cast<std::byte>(i % 251 + distance);
        }
        const std::size_t to = 32 * kib + distance;
        const Bytes from(memory.data(), 4 * kib + 333 * distance);
        ByteVector expected = memory;
        copy_bytes(&expected[to], from);
        copy_many_bytes(&memory[to], from);
        ASSERT_TRUE(memory == expected) << distance;
    }
}

TEST(FarCopier, CopiesEveryByteAndNoOtherWhicheverWayItTakes)
{
    FarCopier copier;
    ByteVector from(FarCopier::min_length + 300);
    for (std::size_t round = 0; round < 300; ++round) { // Each way is timed twice.
        std::generate(from.begin(), from.end(),
                      [next = round]() mutable { return std::byte(next++ % 251 + 1); });
        const Bytes payload = Bytes(from).first(FarCopier::min_length + round);
        ByteVector to(from.size() + 2 * cache_line);
        ByteVector expected = to;
        copy_bytes(&expected[round % 61], payload);
        copier.copy(&to[round % 61], payload);
        ASSERT_TRUE(to == expected) << round;
    }
}

} // namespace
} // namespace weft::test
