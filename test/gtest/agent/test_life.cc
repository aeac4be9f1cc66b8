// Cancelling, restarting and destroying in any order, and the life of files.
#include "support.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <latch>
#include <random>
#include <thread>

namespace weft::test::agents {
namespace {

/// Over TCP nothing lands until `b` is made to progress, so transfers stay in flight at will.
class Stalled : public ApiTest {
protected:
    static constexpr size_t size = 12 * mib;

    static agent::Options impatient(bool progress_thread = true)
    {
        agent::Options options = over(tcp, progress_thread);
        options.linger = 20ms;
        return options;
    }

    Stalled() { introduce(a, b); }

    Transfer write(const std::string& notification)
    {
        return a.write(whole(a, source.region), whole(a, target.region), {notification});
    }

    State serve_until_over(Transfer& transfer)
    {
        wait_until([&] { return b.progress(), transfer.poll() != State::in_progress; });
        return transfer.poll();
    }

    Agent a{"a", impatient()};
    Agent b{"b", impatient(false)};
    Dram source{a, size, 1};
    Dram target{b, size};
};

TEST_F(Stalled, WaitTimesOutAndASecondPostIsRefused)
{
    Transfer transfer = write("done");
    EXPECT_FALSE(transfer.wait(5ms));
    EXPECT_FALSE(transfer.wait(0s));
    EXPECT_REFUSED(transfer.post(), busy, "still in progress");
    EXPECT_EQ(messages(b)[0], "done");
    EXPECT_TRUE(holds(target.buffer, 1));
    finish(transfer);
}

TEST_F(Stalled, CanceledTransferNeverNotifiesAndCanBePostedAgain)
{
    Transfer begun = write("begun");
    Transfer queued = write("queued");
    queued.cancel();
    EXPECT_REFUSED(queued.wait(deadline), canceled, "canceled"); // It needs nothing of the peer.
    begun.cancel();
    EXPECT_EQ(serve_until_over(begun), State::canceled);
    EXPECT_TRUE(is_blank(target.buffer.bytes().last(mib)));

    queued.post("again");
    EXPECT_EQ(messages(b), std::vector<std::string>{"again"});
    EXPECT_TRUE(holds(target.buffer, 1));
    finish(queued);
    queued.cancel();
    EXPECT_EQ(queued.poll(), State::done);
    EXPECT_FALSE(queued.error());
}

TEST_F(Stalled, DeregisteringCutsASilentPeerAndLaterTransfersReconnect)
{
    auto landing = std::make_unique<Dram>(a, mib);
    Transfer read = a.read(whole(a, landing->region),
                           a.prepare("b", Kind::dram, target.region.info().blocks(mib, 1)));
    landing.reset();
    EXPECT_EQ(read.poll(), State::canceled);
    EXPECT_REFUSED(read.post(), not_registered, "deregistered");

    Transfer later = write("later");
    EXPECT_EQ(serve_until_over(later), State::done);
    EXPECT_TRUE(holds(target.buffer, 1));
}

TEST_F(Stalled, RemovingThePeerFailsItsTransfers)
{
    Transfer transfer = write("never");
    a.remove_peer("b");
    EXPECT_EQ(transfer.poll(), State::failed);
    EXPECT_REFUSED(transfer.wait(), disconnected, "removed");
    EXPECT_REFUSED(a.notify("b", ""), not_found, "no peer");
    EXPECT_REFUSED(a.remove_peer("b"), not_found, "no peer");
    introduce(a, b);
    EXPECT_REFUSED(transfer.post(), disconnected, "prepare its lists again");
    Transfer anew = write("anew");
    EXPECT_EQ(serve_until_over(anew), State::done);
}

TEST_F(Stalled, HandlesOutliveTheirAgent)
{
    const Indices first{0};
    const List list = blocks_of(a, source.region);
    Transfer transfer = a.write({list, first}, {blocks_of(a, target.region), first}, {"never"});
    a.close();
    EXPECT_EQ(transfer.poll(), State::canceled);
    EXPECT_FALSE(source.region.is_registered());
    EXPECT_REFUSED(a.metadata(), closed, "agent 'a' is closed");
    a = Agent("other");
    EXPECT_REFUSED(transfer.post(), closed, "closed");
    transfer.cancel();
    EXPECT_EQ(list.owner(), "a");
    EXPECT_EQ(source.region.info().length, size);
}

class Life : public TransportTest {};
INSTANTIATE_OVER(Life, remote_transports);

TEST_P(Life, ThingsGoInAnyOrderWithTransfersInFlight)
{
    std::array order{0, 1, 2, 3};
    Buffer here(3 * mib, 1);
    Buffer there(3 * mib, 1);
    do {
        auto a = std::make_unique<Agent>("a", over(GetParam()));
        auto b = std::make_unique<Agent>("b", over(GetParam()));
        agent::Region local = a->register_memory(Kind::dram, here.data(), here.size());
        agent::Region remote = b->register_memory(Kind::dram, there.data(), there.size());
        introduce(*a, *b);
        std::array transfers{a->write(whole(*a, local), whole(*a, remote), {"w"}),
                             a->read(whole(*a, local), whole(*a, remote))};
        const std::array<std::function<void()>, 4> ends{[&] { a.reset(); }, [&] { b.reset(); },
                                                        [&] { local = {}; }, [&] { remote = {}; }};
        for (const int next : order)
            ends.at(next)();
        for (Transfer& transfer : transfers)
            EXPECT_NE(transfer.poll(), State::in_progress);
    } while (std::next_permutation(order.begin(), order.end()));
    EXPECT_TRUE(holds(here, 1));
    EXPECT_TRUE(holds(there, 1));
}

TEST_P(Life, AgentLeavesNoDescriptorAndItsLastNotificationArrives)
{
    Agent(std::string("warm"), over(GetParam())).close();
    const size_t before = open_descriptors();
    {
        Agent b("b", over(GetParam()));
        {
            Agent a("a", over(GetParam()));
            a.connect("127.0.0.1", b.listen("127.0.0.1"));
            a.notify("b", std::string(mib, 'x'));
        }
        EXPECT_EQ(messages(b)[0].size(), mib);
    }
    EXPECT_EQ(open_descriptors(), before);
}

TEST_P(Life, RestartedPeerIsAddedAgainAndItsOldKeysAreRefused)
{
    Buffer memory(block); // At the same address in both lives.
    const auto serve = [&](const Channel& parent) {
        Agent b("b", over(GetParam()));
        const agent::Region region = b.register_memory(Kind::dram, memory.data(), block);
        parent.send(b.metadata());
        EXPECT_TRUE(holds(memory, std::stoi(messages(b)[0])));
        parent.send("checked");
        parent.receive();
    };
    Child first(serve);
    Child second(serve);
    Agent a("a", over(GetParam()));
    Dram source(a, block, 1);
    a.add_peer(first.receive());
    const agent::RegionInfo old_region = a.regions("b").at(0);
    Transfer old = a.write(whole(a, source.region), whole(a, old_region), {"1"});
    finish(old);
    first.receive();
    first.kill();
    for (int attempt = 0; attempt < 2; ++attempt)
        EXPECT_REFUSED((old.post(), old.wait(deadline)), disconnected, "agent 'b'");

    a.add_peer(second.receive());
    EXPECT_REFUSED(old.post(), disconnected, "restarted");
    EXPECT_REFUSED(whole(a, old_region), not_registered, "not in the metadata");
    fill(source.buffer.bytes(), 2);
    finish(a.write(whole(a, source.region), whole(a, a.regions("b").at(0)), {"2"}));
    second.receive();
    second.send();
    EXPECT_TRUE(second.succeeds());
}

TEST_P(Life, OverlappingRegionsOfSeveralAgentsEndInAnyOrder)
{
    Agent reader("reader", over(GetParam()));
    std::array owners{Agent("one", over(GetParam())), Agent("two", over(GetParam()))};
    Buffer shared(10'000, 1);
    Dram landing(reader, 100);
    constexpr std::array<std::pair<size_t, size_t>, 4> ranges{
        {{0, 10'000}, {4001, 999}, {4001, 999}, {3, 5000}}};
    std::array order{0, 1, 2, 3};
    do {
        std::array<agent::Region, 4> regions;
        for (size_t i = 0; i < regions.size(); ++i)
            regions[i] = owners[i / 3].register_memory(Kind::dram, shared.data() + ranges[i].first,
                                                       ranges[i].second);
        for (Agent& owner : owners)
            reader.add_peer(owner.metadata());
        for (const int next : order) {
            const agent::RegionInfo& last = regions.at(order.back()).info();
            const Descriptors common{{address_of(shared.data()) + 4500, 100}};
            blank(landing.buffer.bytes());
            finish(reader.read(whole(reader, landing.region), reader.prepare(last, common)));
            ASSERT_TRUE(holds(landing.buffer, 1, 4500));
            regions.at(next).deregister();
        }
    } while (std::next_permutation(order.begin(), order.end()));
}

TEST(Regions, DescriptorIsTiedToTheInnermost)
{
    Agent a("a");
    Dram outer(a, 4 * block, 1);
    const Dram landing(a, block);
    agent::Region inner = a.register_memory(Kind::dram, outer.block_at(1).data(), block);
    const Descriptors inside{outer.region.info().at(block, block)};
    const List in_inner = a.prepare(Kind::dram, inside);
    const List in_outer =
        a.prepare(Kind::dram, Descriptors{outer.region.info().at(block + 1, block)});
    inner.deregister();
    EXPECT_REFUSED(a.read(whole(a, landing.region), in_inner), not_registered, "deregistered");
    finish(a.read(whole(a, landing.region), in_outer));
    finish(a.read(whole(a, landing.region), a.prepare(Kind::dram, inside)));
    EXPECT_TRUE(holds(landing.buffer, 1, block));
}

/// The refusal to write a read-only region names the one that a descriptor was tied to.
TEST(Regions, InnermostIsFoundAmongManyThatComeAndGo)
{
    constexpr size_t size = 64;
    Agent a("a", over(self, false));
    const Dram pool(a, size, 1);
    const Dram source(a, size, 1);
    std::vector<agent::Region> regions(40);
    std::minstd_rand random(1);
    const auto any_range = [&] {
        const size_t offset = random() % size;
        return pool.region.info().at(offset, 1 + random() % (size - offset));
    };
    for (int round = 0; round < 500; ++round) {
        const agent::Descriptor added = any_range();
        regions[random() % regions.size()] =
            a.register_memory(Kind::dram, reinterpret_cast<void*>(added.address), added.length,
                              {.read_only = true, .label = std::to_string(round)});
        const agent::Descriptor sought = any_range();
        agent::RegionInfo best = pool.region.info();
        for (const agent::RegionInfo& one : a.regions("a")) {
            if (one.address <= sought.address &&
                sought.address + sought.length <= one.address + one.length &&
                std::pair(one.address, best.length) >= std::pair(best.address, one.length))
                best = one;
        }
        const auto write = [&] {
            finish(a.write(a.prepare(Kind::dram, source.region.info().blocks(sought.length, 1)),
                           a.prepare(Kind::dram, {&sought, 1})));
        };
        if (best.read_only)
            EXPECT_REFUSED(write(), denied, "'" + best.label + "'");
        else
            write();
    }
}

TEST(Regions, KeepTheirOwnerAliveUntilTheyEnd)
{
    Agent a("a");
    const auto word = std::make_shared<int>();
    agent::Region one = a.register_memory(Kind::dram, word.get(), 4, {.keep_alive = word});
    const agent::Region two = a.register_memory(Kind::dram, word.get(), 4, {.keep_alive = word});
    const List list = whole(a, one);
    EXPECT_EQ(word.use_count(), 3);
    one.deregister();
    EXPECT_EQ(word.use_count(), 2);
    a.close();
    EXPECT_EQ(word.use_count(), 1);
}

TEST(ClosingThreads, EndTheWaitsAndCallsOfOthers)
{
    for (int round = 0; round < 10; ++round) {
        Agent a("a", over(self, round % 2 == 0));
        const TemporaryFile file;
        const auto until_closed = [&](const std::function<void()>& work) {
            return std::jthread([work] {
                try {
                    for (;;)
                        work();
                } catch (const agent::Error& error) {
                    EXPECT_TRUE(error.code() == Errc::closed || error.code() == Errc::canceled)
                        << error.what();
                }
            });
        };
        std::atomic<int> copies = 0;
        const auto copy = [&](const agent::Region& target) {
            const Dram source(a, block, 1);
            a.write(whole(a, source.region), whole(a, target)).wait();
            ++copies;
        };
        const std::array threads{
            until_closed([&] { a.notifications(agent::forever); }),
            until_closed([&] { copy(Dram(a, block).region); }),
            until_closed([&] { copy(a.register_file({.path = file.path, .length = block})); })};
        wait_until([&] { return copies > 5; });
        a.close();
    }
}

TEST(ClosingThreads, AreWhatTheCallsThatTheyOvertakeReport)
{
    for (int round = 0; round < 10; ++round) {
        Agent a("a", over(self, round % 2 == 0));
        const Dram memory(a, block);
        const agent::RegionInfo& region = memory.region.info();
        const auto bytes = region.blocks(1, block); // So many keep the other calls waiting.
        const std::string metadata = a.metadata();
        const std::array<std::function<void()>, 4> calls{
            [&] { a.prepare(region, bytes); }, [&] { a.prepare(Kind::dram, bytes); },
            [&] { EXPECT_EQ(a.regions("a").size(), 1); },
            [&] { EXPECT_EQ(a.metadata(), metadata); }};
        std::latch started(calls.size());
        std::vector<std::jthread> threads;
        threads.reserve(calls.size());
        for (const auto& call : calls) {
            threads.emplace_back([&] {
                started.count_down();
                const auto repeat = [&] {
                    for (;;)
                        call();
                };
                EXPECT_REFUSED(repeat(), closed, "is closed");
            });
        }
        started.wait();
        a.close();
    }
}

TEST(ClosingThreads, WakeALoopThatIsArming)
{
    for (int round = 0; round < 20; ++round) {
        agent::Options options = over(self);
        options.workers = 32; // Arming takes longer.
        Agent a("a", options);
        const int events = a.event_fd();
        std::atomic<bool> has_armed = false;
        const auto arm_until_closed = [&] {
            while (a.arm()) {
                has_armed = true;
                try {
                    static_cast<void>(a.peers());
                } catch (const agent::Error&) {
                    EXPECT_TRUE(eventually([&] { return is_readable(events); }));
                }
            }
        };
        const std::jthread loop([&] { EXPECT_REFUSED(arm_until_closed(), closed, "is closed"); });
        wait_until([&] { return has_armed.load(); });
        a.close();
    }
}

TEST(ClosingThreads, AreNoTimeoutToAConnectInItsLastWait)
{
    const uint16_t port = Agent("brief").listen("127.0.0.1");
    for (int round = 0; round < 5; ++round) {
        Agent a("a", over(tcp));
        const auto earliest_timeout = std::chrono::steady_clock::now() + 45ms;
        std::optional<Errc> code;
        std::jthread caller([&] {
            try {
                a.connect("127.0.0.1", port, 45ms);
            } catch (const agent::Error& error) {
                code = error.code();
            }
        });
        std::this_thread::sleep_for(5ms);
        a.close();
        const bool may_have_timed_out = std::chrono::steady_clock::now() >= earliest_timeout;
        caller.join();
        EXPECT_TRUE(code == Errc::closed || (code == Errc::timed_out && may_have_timed_out));
    }
}

class Files : public ApiTest {
protected:
    Agent a{"a"};
    TemporaryFile file;
};

TEST_F(Files, StayOpenUntilTheirLastRegionEnds)
{
    Dram memory(a, block, 1);
    agent::Region first = a.register_file({.path = file.path, .length = block});
    agent::Region second = a.register_file({.path = file.path, .offset = block, .length = block});
    agent::Region third =
        a.register_file({.fd = Descriptor(open(file.path.c_str(), O_RDWR)).get()});
    EXPECT_EQ(first.info().kind, Kind::file);
    EXPECT_EQ(first.info().device, third.info().device);
    EXPECT_EQ(file.descriptors(), 1U);
    const List list = whole(a, second);
    first.deregister();
    third.deregister();
    finish(a.write(whole(a, memory.region), list));
    second.deregister();
    EXPECT_EQ(file.descriptors(), 0U);
    EXPECT_TRUE(holds(ConstBytes(file.contents()).subspan(block), 1));

    const Descriptor reused(open(file.path.c_str(), O_RDONLY)); // A second close would hit it.
    second = {};
    a.close();
    EXPECT_EQ(file.descriptors(), 1U);
}

TEST_F(Files, TakeBlocksWhereTheyAreToldEvenFromAnAppendingDescriptor)
{
    constexpr size_t count = 100;
    Dram out(a, count * block, 1);
    const Dram in(a, count * block);
    const Descriptor appending(open(file.path.c_str(), O_RDWR | O_APPEND));
    const agent::Region region = a.register_file({.fd = appending.get()});
    const List places = a.prepare(Kind::file, region.info().blocks(block, count));
    const Indices order = shuffled(count);
    finish(a.write(blocks_of(a, out.region), {places, order}));
    const auto contents = file.contents();
    for (size_t i = 0; i < count; ++i)
        ASSERT_TRUE(holds(ConstBytes(contents).subspan(order[i] * block, block), 1, i * block));
    finish(a.read(blocks_of(a, in.region), {places, order}));
    EXPECT_TRUE(holds(in.buffer, 1));
    finish(a.write(a.prepare(Kind::dram, {}), a.prepare(Kind::file, {})));
}

TEST_F(Files, CanEndWithTransfersInFlight)
{
    const Dram memory(a, 4 * mib, 1);
    agent::Region region = a.register_file({.path = file.path, .length = 4 * mib});
    const List local = blocks_of(a, memory.region);
    const Indices order = shuffled(local.size());
    Transfer transfer = a.write({local, order}, blocks_of(a, region));
    region.deregister();
    EXPECT_TRUE(transfer.poll() == State::canceled || transfer.poll() == State::done);
    EXPECT_EQ(file.descriptors(), 0U);
}

TEST_F(Files, AreRefusedWithAReason)
{
    const Dram memory(a, block, 1);
    const List local = whole(a, memory.region);
    const agent::Region fixed =
        a.register_file({.path = file.path, .length = block, .read_only = true});
    EXPECT_REFUSED(a.write(local, whole(a, fixed)), denied, "read-only");
    EXPECT_REFUSED(a.read(local, whole(a, fixed), {"n"}), invalid_argument, "cannot be notified");
    EXPECT_REFUSED(a.read(whole(a, fixed), local), invalid_argument, "own dram or vram");
    EXPECT_REFUSED(a.read(local, whole(a, fixed)).wait(deadline), io, file.path);
    EXPECT_REFUSED(a.register_file({.path = file.path + "-not"}), not_found, file.path + "-not");
    EXPECT_REFUSED(a.register_file({}), invalid_argument, "a path or an fd");
    EXPECT_REFUSED(a.register_file({.fd = 1'000'000}), invalid_argument, "descriptor 1000000");
    EXPECT_REFUSED(a.register_file({.path = file.path, .offset = 2, .length = UINT64_MAX - 1}),
                   invalid_argument, "past the end");
    EXPECT_REFUSED(a.register_object({.bucket = "b"}), invalid_argument, "a bucket and a key");
    unlink(file.path.c_str());
    must_syscall(mkfifo(file.path.c_str(), 0600));
    EXPECT_REFUSED(a.register_file({.path = file.path, .read_only = true}), invalid_argument,
                   "neither a regular file");
}

} // namespace
} // namespace weft::test::agents
