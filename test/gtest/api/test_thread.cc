// Several threads on one worker or one context. Suites are named for TSan to select them.
#include "support/am.h"
#include "support/counters.h"
#include "support/process.h"

#include <mutex>
#include <numeric>

namespace weft::test {
namespace {

constexpr unsigned threads = 4;

size_t mixed_size(size_t round)
{
    return round % 16 == 15 ? large : sizes_from_empty.at(round % 3);
}

class SharedWorkerThreads : public TransportTest {
protected:
    void run(const std::function<void(unsigned)>& body)
    {
        run_threads(threads, {&p.a, &p.b}, body);
    }

    Pair p{GetParam(), {.thread_mode = UCS_THREAD_MODE_MULTI}};
};
INSTANTIATE_OVER(SharedWorkerThreads, all_transports);

TEST_P(SharedWorkerThreads, EachPassesItsOwnTagsBothWays)
{
    EXPECT_EQ(p.a.worker_attr(UCP_WORKER_ATTR_FIELD_THREAD_MODE).thread_mode,
              UCS_THREAD_MODE_MULTI);
    run([&](unsigned thread) {
        for (size_t round = 0; round < 100; ++round) {
            ASSERT_TRUE(delivers(p.ab, p.b, mixed_size(round), thread));
            ASSERT_TRUE(delivers(p.ba, p.a, mixed_size(round), threads + thread));
        }
    });
}

/// Returns once `thread` has had a processor for so long that it must be in the wait it announced.
void let_spin(std::jthread& thread)
{
    clockid_t clock{};
    ASSERT_EQ(pthread_getcpuclockid(thread.native_handle(), &clock), 0);
    const auto microseconds_used = [clock] {
        timespec used{};
        must_syscall(clock_gettime(clock, &used));
        return used.tv_sec * 1'000'000 + used.tv_nsec / 1000;
    };
    for (const auto start = microseconds_used(); microseconds_used() < start + 200;)
        std::this_thread::yield();
}

using FairThreads = ApiTest;

// Each echo sends the next, so the poller always has work. An echo holds the number of the progress
// call that sent it, so the last before the other thread's message shows when that got the lock.
TEST_F(FairThreads, OneThatPollsNeverOvertakesOneThatWaitsToSend)
{
    SKIP_ON_OPENUCX("makes no such promise");
    const Pair p(self, {.thread_mode = UCS_THREAD_MODE_MULTI});
    const Params none;
    const auto send = [&](unsigned id, uint64_t word) {
        EXPECT_EQ(ucp_am_send_nbx(p.ab, id, nullptr, 0, &word, sizeof word, &none.raw), nullptr);
    };
    for (int round = 0; round < 5; ++round) {
        uint64_t call_number = 0;
        uint64_t last_echo = 0;
        bool has_arrived = false;
        std::atomic<bool> is_locked = false;
        std::atomic<bool> is_sending = false;
        std::jthread sender([&] {
            send(am_id, 0);
            wait_until([&] { return is_locked.load(); });
            is_sending = true;
            send(am_id + 1, 0);
        });
        uint64_t locked_in = 0;
        const AmHandler arrival(p.a, am_id + 1, [&](const AmCall&) {
            EXPECT_EQ(last_echo, locked_in) << "progress calls went ahead of the sender";
            has_arrived = true;
            return UCS_OK;
        });
        const AmHandler echo(p.a, am_id, [&](const AmCall& call) {
            memcpy(&last_echo, call.data, sizeof last_echo);
            if (!is_locked.exchange(true)) {
                locked_in = call_number;
                while (!is_sending)
                    std::this_thread::yield();
                let_spin(sender);
            }
            if (!has_arrived)
                send(am_id, call_number);
            return UCS_OK;
        });
        while (!has_arrived) {
            ucp_worker_progress(p.a.worker());
            ++call_number;
        }
        sender.join();
        settle();
    }
}

TEST_P(SharedWorkerThreads, ThoseThatOnlyProbeDoNotStarveOneThatPolls)
{
    std::atomic<bool> is_done = false;
    run([&](unsigned thread) {
        if (thread != 0) {
            while (!is_done)
                EXPECT_FALSE(peek(p.b, threads));
            return;
        }
        const std::unique_ptr<std::atomic<bool>, void (*)(std::atomic<bool>*)> ending(
            &is_done, [](std::atomic<bool>* flag) { *flag = true; });
        for (int round = 0; round < 5; ++round)
            ASSERT_TRUE(delivers(p.ab, p.b, small, 0));
    });
}

// This is how mpi4py receives pickled objects.
TEST_P(SharedWorkerThreads, MatchedProbeGivesEachMessageToOneThread)
{
    constexpr size_t each = 60;
    std::array<std::atomic<int>, threads * each> times_received{};
    run([&](unsigned thread) {
        std::vector<Transfer> sends;
        for (size_t tag = thread * each; tag < (thread + 1) * each; ++tag) {
            sends.push_back(sending(p.ab, mixed_size(tag), tag, tag));
            Probe found;
            wait_until([&] { return static_cast<bool>(found = claim(p.b, 0, 0)); });
            Buffer to(found.info.length);
            EXPECT_OK(tag_msg_recv(p.b, to, found.message).wait());
            EXPECT_TRUE(holds(to, found.info.sender_tag));
            ++times_received.at(found.info.sender_tag);
        }
        EXPECT_TRUE(all_succeed(sends));
    });
    for (const std::atomic<int>& times : times_received)
        ASSERT_EQ(times, 1);
}

TEST_P(SharedWorkerThreads, CancelEitherWinsOrLosesToTheMessage)
{
    run([&](unsigned thread) {
        for (size_t round = 0; round < 100; ++round) {
            const Transfer in = receiving(p.b, small, thread);
            const Transfer out = sending(p.ab, small, thread, round);
            std::this_thread::yield();
            ucp_request_cancel(p.b.worker(), in.request.handle());
            if (in.wait() == UCS_ERR_CANCELED)
                ASSERT_TRUE(receiving(p.b, small, thread).brings(small, round));
            else
                ASSERT_TRUE(in.brings(small, round));
            ASSERT_OK(out.wait());
        }
    });
}

TEST_P(SharedWorkerThreads, HandlersNeverOverlapAndKeepEachThreadsOrder)
{
    constexpr uint64_t each = 200;
    std::array<uint64_t, threads> next{};
    const AmHandler handler(p.b, am_id, [&](const AmCall& call) {
        EXPECT_TRUE(holds(bytes_at(call.data, call.length), next.at(call.header.at(0))++));
        return UCS_OK;
    });
    run([&](unsigned thread) {
        auto header = static_cast<uint8_t>(thread);
        for (uint64_t i = 0; i < each; ++i)
            ASSERT_OK(am_send(p.ab, am_id, bytes_of(header), Buffer(i * 100 + 8, i)).wait());
    });
    wait_until(
        [&] { return std::accumulate(next.begin(), next.end(), uint64_t{0}) == threads * each; });
}

TEST_P(SharedWorkerThreads, EachConnectsMapsPutsAndCloses)
{
    std::mutex context_lock; // The context was not made for sharing, only the worker.
    run([&](unsigned thread) {
        for (uint64_t round = 0; round < 8; ++round) {
            ucp_ep_h ep = p.a.connect(p.b.address());
            std::unique_lock lock(context_lock);
            std::optional<Window> window(std::in_place, p.b, ep, Memory::heap, medium);
            lock.unlock();
            Buffer back(medium);
            EXPECT_OK(flushed(ep, put(ep, Buffer(medium, thread + round), window->at())));
            EXPECT_OK(get(ep, back, window->at()).wait());
            EXPECT_TRUE(holds(back, thread + round));
            lock.lock();
            window.reset();
            lock.unlock();
            EXPECT_OK(close_endpoint(ep).wait());
        }
    });
}

TEST_P(SharedWorkerThreads, ProcessCountersMayBeReadDuringTraffic)
{
    SKIP_ON_OPENUCX("has no counters");
    const auto process_counters = WEFT_FUNCTION(weft_process_counters);
    const Meter meter(p.a);
    run([&](unsigned thread) {
        std::array<weft_counter_t, 64> counters{};
        for (size_t round = 0; round < 50; ++round) {
            ASSERT_TRUE(delivers(p.ab, p.b, small, thread));
            ASSERT_GT(process_counters(counters.data(), counters.size()), 0);
        }
    });
    EXPECT_TRUE(meter.started(GetParam(), "eager", threads * 50 * small, threads * 50));
}

using OwnWorkerThreads = TransportTest;
INSTANTIATE_OVER(OwnWorkerThreads, all_transports);

TEST_P(OwnWorkerThreads, ShareOneContext)
{
    Options options;
    options.context.field_mask = UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    options.context.mt_workers_shared = 1;
    const Context context = make_context(GetParam(), options);
    run_threads(threads, {}, [&](unsigned) {
        const Node a(context);
        const Node other(context);
        const Node& b = GetParam() == self ? a : other;
        ucp_ep_h ep = a.connect(b.address());
        for (uint64_t round = 0; round < 20; ++round) {
            const Window window(b, ep, round % 2 == 0 ? Memory::heap : Memory::allocated, 8);
            window.word() = round;
            EXPECT_EQ(fetch_add(ep, window.at(), 1), round);
            EXPECT_TRUE(delivers(ep, b, mixed_size(round)));
        }
        EXPECT_OK(close_endpoint(ep).wait());
    });
}

TEST_P(OwnWorkerThreads, SerializedWorkerPassesFromThreadToThread)
{
    Pair p(GetParam(), {.thread_mode = UCS_THREAD_MODE_SERIALIZED});
    std::mutex turn;
    run_threads(threads, {&p.a, &p.b}, [&](unsigned) {
        for (size_t round = 0; round < 32; ++round) {
            const std::lock_guard lock(turn);
            ASSERT_TRUE(delivers(p.ab, p.b, mixed_size(round)));
        }
    });
}

using AtomicThreads = ApiTest;

/// Returns how much it added.
uint64_t add_while(const std::atomic<size_t>& working, uint64_t& word)
{
    uint64_t added = 0;
    for (; working > 0; std::this_thread::yield())
        for (int burst = 0; burst < 100; ++burst, ++added)
            std::atomic_ref(word).fetch_add(1);
    return added;
}

TEST_F(AtomicThreads, EveryPathToOneWordIsMutuallyAtomic)
{
    constexpr uint64_t each = 1000;
    constexpr std::array remote{shm, tcp};
    for (const Memory memory : {Memory::heap, Memory::allocated}) {
        const Node target({"all", "self,sm,tcp", ""});
        const Region region(target, memory, 8);
        const std::string address = target.address();
        const std::string packed = region.mapping().packed_key();
        std::atomic<size_t> working = remote.size();
        const auto add_from = [&](const Node& node, const Condition& more) {
            ucp_ep_h ep = node.connect(address);
            RemoteKey key = unpack_key(ep, packed.data());
            while (more())
                fetch_add(ep, {region.address(), key.get()}, 1);
            key.reset();
            must(close_endpoint(ep).wait());
        };

        std::atomic<uint64_t> total = 0;
        run_threads(remote.size() + 2, {}, [&](unsigned thread) {
            uint64_t own = 0;
            if (thread < remote.size()) {
                add_from(Node(remote.at(thread)), [&] {
                    const bool goes_on = own < each;
                    own += goes_on ? 1 : 0;
                    return goes_on;
                });
                --working;
            } else if (thread == remote.size()) { // The target adds to its own word as it serves.
                driven_workers().push_back(target.worker());
                add_from(target, [&] {
                    if (ucp_worker_progress(target.worker()) == 0)
                        std::this_thread::yield();
                    return working > 0 && ++own > 0;
                });
            } else { // So does a plain processor, which OpenSHMEM relies on.
                own = add_while(working, region.word());
            }
            total += own;
        });
        EXPECT_EQ(region.word(), total);
    }
}

class WakeupThreads : public TransportTest {
protected:
    static void sleep_on(const Node& node, const Request& request)
    {
        sleep_until(node, [&] { return request.done(); });
    }
};
INSTANTIATE_OVER(WakeupThreads, remote_transports);

TEST_P(WakeupThreads, NoEventIsLostBetweenTwoSleepers)
{
    Pair p(GetParam(), {.features = wakeup_features});
    run_threads(2, {}, [&](unsigned side) {
        const Node& node = side == 0 ? p.a : p.b;
        for (size_t round = 0; round < 2000; ++round) {
            const size_t size = round % 50 < 2 ? mixed_size(round / 50) : small;
            if (round % 2 == side) {
                sleep_on(node, sending(side == 0 ? p.ab : p.ba, size, 1, round).request);
                continue;
            }
            const Transfer in = receiving(node, size, 1);
            sleep_on(node, in.request);
            ASSERT_TRUE(in.brings(size, round));
        }
    });
}

TEST_P(WakeupThreads, SenderThatSleepsOnAFullLinkIsWoken)
{
    Pair p(GetParam(), {.settings = {{"RNDV_THRESH", "inf"}}, .features = wakeup_features});
    constexpr size_t size = 24 * mib;
    const Transfer in = receiving(p.b, size, 1);
    const Transfer out = sending(p.ab, size, 1, 1);
    run_threads(2, {}, [&](unsigned side) {
        side == 0 ? sleep_on(p.a, out.request) : sleep_on(p.b, in.request);
    });
    EXPECT_TRUE(in.brings(size, 1));
}

TEST_P(WakeupThreads, BlockingWaitsReturnForMessagesAndStores)
{
    Pair p(GetParam(), {.features = wakeup_features});
    const Window window(p.b, p.ab, Memory::allocated, 8);
    const Transfer in = receiving(p.b, small, 1);
    std::atomic<bool> finished = false;
    run_threads(2, {}, [&](unsigned side) {
        if (side == 0) {
            driven_workers().push_back(p.a.worker());
            EXPECT_OK(sending(p.ab, small, 1, 1).wait());
            fetch_add(p.ab, window.at(), 5);
            finished = true;
            return;
        }
        while (!in.request.done())
            if (ucp_worker_progress(p.b.worker()) == 0 && !in.request.done())
                must(ucp_worker_wait(p.b.worker()));
        while (std::atomic_ref(window.word()) == 0)
            if (ucp_worker_progress(p.b.worker()) == 0)
                ucp_worker_wait_mem(p.b.worker(), &window.word());
        driven_workers().push_back(p.b.worker());
        wait_until([&] { return finished.load(); });
    });
    EXPECT_TRUE(in.brings(small, 1));
    EXPECT_EQ(window.word(), 5);
}

TEST_P(WakeupThreads, NixlProgressThreadSleepsWhileOthersPost)
{
    if (GetParam() == shm) {
        SKIP_ON_OPENUCX("may leave it asleep with sends queued");
    }
    Pair p(GetParam(), {.features = wakeup_features, .thread_mode = UCS_THREAD_MODE_MULTI});
    const Window window(p.b, p.ab, Memory::heap, threads * medium);
    std::atomic<unsigned> posting = threads;
    run_threads(threads + 2, {}, [&](unsigned thread) {
        if (thread >= threads) {
            sleep_until(thread == threads ? p.a : p.b, [&] { return posting == 0; });
            return;
        }
        for (uint64_t round = 0; round < 30; ++round) { // These waits progress no worker.
            const Remote slot = window.at(thread * medium);
            Buffer back(medium);
            EXPECT_OK(flushed(p.ab, put(p.ab, Buffer(medium, round), slot)));
            EXPECT_OK(get(p.ab, back, slot).wait());
            EXPECT_TRUE(holds(back, round));
        }
        --posting;
        EXPECT_OK(ucp_worker_signal(p.a.worker()));
        EXPECT_OK(ucp_worker_signal(p.b.worker()));
    });
}

} // namespace
} // namespace weft::test
