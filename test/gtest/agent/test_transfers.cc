// What transfers and notifications do, and what is refused.
#include "support.h"

#include <thread>

namespace weft::test::agents {
namespace {

constexpr std::array links{shm, shm_without_cma, tcp};

class Peers : public TransportTest {
protected:
    Agent a{"a", over(GetParam())};
    Agent b{"b", over(GetParam())};
};
INSTANTIATE_OVER(Peers, links);

TEST_P(Peers, MoveBlocksPickedByIndexAndNothingElse)
{
    constexpr size_t count = 1000;
    Dram source(a, count * block, 1);
    Dram target(b, 2 * count * block);
    Dram back(a, count * block);
    introduce(a, b);
    Indices odd = shuffled(count);
    for (size_t& index : odd)
        index = 2 * index + 1;
    const List remote = blocks_of(a, target.region);
    const uint64_t before = bytes_started(GetParam().counted, "put");

    const Transfer write = a.write(blocks_of(a, source.region), {remote, odd}, {"written"});
    const auto arrived = b.notifications(deadline);
    ASSERT_EQ(arrived.size(), 1U);
    EXPECT_EQ(arrived[0].sender, "a");
    EXPECT_EQ(arrived[0].message, "written");
    for (size_t i = 0; i < count; ++i) {
        ASSERT_TRUE(holds(target.block_at(odd[i]), 1, i * block));
        ASSERT_TRUE(is_blank(target.block_at(2 * i)));
    }
    finish(write);
    EXPECT_EQ(write.bytes(), count * block);
    EXPECT_EQ(bytes_started(GetParam().counted, "put") - before, count * block);

    finish(a.read(blocks_of(a, back.region), {remote, odd}, {"read"}));
    EXPECT_TRUE(holds(back.buffer, 1));
    EXPECT_EQ(messages(b)[0], "read");
}

TEST_P(Peers, MoveMoreThanAWindowToAllocatedMemory)
{
    Dram source(a, 9 * mib + 3, 1);
    const agent::Region target = b.allocate(Kind::dram, source.buffer.size());
    introduce(a, b);
    a.write(whole(a, source.region), whole(a, target), {"done"}); // Nobody waits for it.
    messages(b);
    EXPECT_TRUE(
        holds(bytes_at(reinterpret_cast<void*>(target.info().address), source.buffer.size()), 1));
}

/// A list keeps only the first entry of each evenly spaced row, and must tell where one ends.
TEST_P(Peers, MoveEntriesOfListsThatAreRegularOrNearlySo)
{
    constexpr size_t row = 48;
    constexpr size_t count = 2 * row + 20;
    constexpr size_t size = 8;
    std::array sources{Dram(a, 4 * kib, 1), Dram(a, 4 * kib, 2), Dram(a, 4 * kib, 3)};
    Dram target(b, count * size);
    introduce(a, b);
    const List places = blocks_of(a, target.region, size);
    const std::array<std::function<size_t(size_t)>, 5> layouts{
        [](size_t i) { return i % row * 24; }, [](size_t i) { return 4000 - i % row * 24; },
        [](size_t i) { return i % row * 24 + (i >= 32 ? 1 : 0); },
        [](size_t i) { return i % row * 24 + (i == count - 1 ? 1 : 0); },
        [](size_t) { return size_t{5}; }};
    const Indices order = shuffled(count);
    for (const auto& offset_of : layouts) {
        Descriptors from;
        for (size_t i = 0; i < count; ++i)
            from.push_back(sources[i / row].region.info().at(offset_of(i), size));
        const List list = a.prepare(Kind::dram, from);
        EXPECT_EQ(list.size(), count);
        finish(a.write({list, order}, places));
        for (size_t i = 0; i < count; ++i) {
            ASSERT_TRUE(holds(target.buffer.bytes().subspan(i * size, size), 1 + order[i] / row,
                              offset_of(order[i])));
        }
        EXPECT_REFUSED(a.write({list, Indices{count}}, {places, Indices{0}}), invalid_argument,
                       "which has 116 entries");
    }
}

TEST_P(Peers, MoveUnevenEntriesOfInterleavedRegions)
{
    std::array sources{Dram(a, 64 * kib, 1), Dram(a, 64 * kib, 2)};
    std::array targets{Dram(b, 64 * kib), Dram(b, 64 * kib), Dram(b, 64 * kib)};
    introduce(a, b);
    Descriptors from;
    Descriptors to;
    for (size_t i = 0; i < 60; ++i) {
        from.push_back(sources[i % 2].region.info().at(i * 1001, i * 131 % 1000));
        to.push_back(targets[i % 3].region.info().at(i * 1003, from.back().length));
    }
    finish(a.write(a.prepare(Kind::dram, from), a.prepare("b", Kind::dram, to)));
    for (size_t i = 0; i < to.size(); ++i) {
        const Bytes landed = targets[i % 3].buffer.bytes().subspan(i * 1003, 1003);
        EXPECT_TRUE(holds(landed.first(to[i].length), 1 + i % 2, i * 1001));
        EXPECT_TRUE(is_blank(landed.subspan(to[i].length)));
    }
}

TEST_P(Peers, PostAgainWithNewDataAndNotifications)
{
    Dram source(a, 64 * block);
    Dram target(b, 64 * block);
    introduce(a, b);
    const Indices order = shuffled(64);
    const List local = blocks_of(a, source.region);
    const List remote = blocks_of(a, target.region);
    Transfer transfer = a.make_transfer(Op::write, {local, order}, {remote, order});
    EXPECT_EQ(transfer.poll(), State::idle);
    EXPECT_REFUSED(transfer.wait(), invalid_argument, "not been posted");
    for (uint64_t round = 1; round <= 20; ++round) {
        fill(source.buffer.bytes(), round);
        transfer.post(std::to_string(round));
        ASSERT_EQ(messages(b)[0], std::to_string(round));
        ASSERT_TRUE(holds(target.buffer, round));
        wait_until([&] { return transfer.poll() == State::done; });
    }
}

TEST_P(Peers, GetNotificationsWholeAndInOrder)
{
    introduce(a, b);
    std::vector<std::string> sent{"", std::string("\0\xff", 2), std::string(mib, 'x')};
    for (int i = 0; i < 300; ++i)
        sent.push_back(std::to_string(i));
    for (const std::string& message : sent)
        a.notify("b", message);
    a.write(a.prepare(Kind::dram, {}), a.prepare("b", Kind::dram, {}), {sent.emplace_back("none")});
    EXPECT_TRUE(messages(b, sent.size()) == sent);
    EXPECT_TRUE(b.notifications().empty());
}

TEST_P(Peers, FailOnlyTheTransfersWithAStaleKey)
{
    Dram source(a, 16 * block, 1);
    Dram kept(b, 16 * block);
    Dram gone(b, 16 * block);
    introduce(a, b);
    const List local = whole(a, source.region);
    const List good = whole(a, kept.region);
    const List stale = whole(a, gone.region);
    finish(a.write(local, stale));
    gone.region.deregister();
    blank(gone.buffer.bytes());

    std::array failing{a.write(local, stale, {"never"}), a.read(local, stale, {"never"})};
    const Transfer passing = a.write(local, good, {"good"});
    for (Transfer& transfer : failing) {
        EXPECT_REFUSED(transfer.wait(deadline), not_registered, "has deregistered");
        EXPECT_EQ(transfer.poll(), State::failed);
    }
    finish(passing);
    EXPECT_EQ(messages(b), std::vector<std::string>{"good"});
    EXPECT_TRUE(is_blank(gone.buffer));
    EXPECT_TRUE(holds(kept.buffer, 1));

    introduce(a, b);
    EXPECT_REFUSED(failing[0].post(), not_registered, "prepare the list again");
    finish(a.write(local, good));
}

class Agents : public ApiTest {
protected:
    Agent a{"a", over(shm)};
    Agent b{"b", over(shm)};
};

TEST_F(Agents, RefuseDescriptorsOutsideRegions)
{
    const Dram memory(a, block, 1, {.device = 3, .label = "cache"});
    introduce(a, b);
    const agent::RegionInfo& info = memory.region.info();
    for (const agent::Descriptor& bad :
         {info.at(1, block), info.at(block + 1, 0), info.at(-1, 2), info.at(8, UINT64_MAX),
          agent::Descriptor{info.address, 1, 0}, agent::Descriptor{0, 1, 3}}) {
        const Descriptors list{info.at(0, block), bad};
        EXPECT_REFUSED(a.prepare(Kind::dram, list), not_registered, "descriptor 1, ");
        EXPECT_REFUSED(b.prepare("a", Kind::dram, list), not_registered, "newer metadata");
        EXPECT_REFUSED(b.prepare(info, list), not_registered, "region 'cache' of agent 'a'");
    }
    EXPECT_REFUSED(a.prepare(Kind::vram, info.blocks(block, 1)), not_registered, "vram");
    EXPECT_REFUSED(a.prepare("c", Kind::dram, {}), not_found, "no peer named 'c'");
    EXPECT_REFUSED(info.blocks(block, 2), invalid_argument, "does not hold 2 blocks");
}

TEST_F(Agents, RefuseBadTransfersBeforeAnythingMoves)
{
    const Dram source(a, 4 * block, 1);
    const Dram target(b, 4 * block);
    const Dram fixed(b, 4 * block, 0, {.read_only = true});
    introduce(a, b);
    const List local = blocks_of(a, source.region);
    const List remote = blocks_of(a, target.region);
    const Indices beyond{0, 1, 2, 4};
    const Indices four{0, 1, 2, 3};
    const List halves = blocks_of(a, target.region, block / 2);
    EXPECT_REFUSED(a.write(local, {remote, beyond}), invalid_argument, "index 4 is outside");
    EXPECT_REFUSED(a.write(local, halves), invalid_argument, "4 local entries and 8 remote");
    EXPECT_REFUSED(a.write(local, {halves, four}), invalid_argument, "4096 bytes on the local");
    EXPECT_REFUSED(a.write(remote, local), invalid_argument, "this agent's own");
    EXPECT_REFUSED(a.write(local, blocks_of(b, target.region)), invalid_argument, "another agent");
    EXPECT_REFUSED(a.write(local, List()), invalid_argument, "List is empty");
    EXPECT_REFUSED(a.write(local, remote, {.worker_id = 1}), invalid_argument, "no worker 1");
    EXPECT_REFUSED(a.notify("b", "", 1), invalid_argument, "no worker 1");
    EXPECT_REFUSED(a.write(local, blocks_of(a, fixed.region)), denied, "read-only");
    EXPECT_REFUSED(b.read(whole(b, fixed.region), whole(b, source.region)), denied, "read-only");
    EXPECT_TRUE(is_blank(target.buffer));
    EXPECT_TRUE(is_blank(fixed.buffer));
}

TEST_F(Agents, RefuseBadSettingsAndRegions)
{
    int word = 0;
    EXPECT_REFUSED(Agent(""), invalid_argument, "name");
    EXPECT_REFUSED(Agent("c", {.workers = 0}), invalid_argument, "workers");
    EXPECT_REFUSED(Agent("c", {.ucx = {{"SEG_SIZE", "big"}}}), invalid_argument, "SEG_SIZE is");
    EXPECT_REFUSED(a.register_memory(Kind::dram, nullptr, 1), invalid_argument, "null");
    EXPECT_REFUSED(a.register_memory(Kind::dram, &word, 0), invalid_argument, "empty");
    EXPECT_REFUSED(a.register_memory(Kind::file, &word, 1), invalid_argument, "dram or vram");
    EXPECT_REFUSED(a.register_memory(Kind::vram, &word, 1), invalid_argument, "any GPU");
    EXPECT_TRUE(a.regions("a").empty());
}

TEST_F(Agents, RefuseDamagedMetadata)
{
    const Dram memory(a, block);
    const std::string good = a.metadata();
    for (size_t i = 0; i < good.size(); ++i) {
        std::string changed = good;
        changed[i] ^= 0x10;
        EXPECT_REFUSED(b.add_peer(changed), invalid_argument, "damaged");
        EXPECT_REFUSED(b.add_peer(good.substr(0, i)), invalid_argument, "damaged");
    }
    EXPECT_REFUSED(a.add_peer(Agent("a").metadata()), invalid_argument, "both agents are named");
    EXPECT_EQ(a.add_peer(good), "a");
    EXPECT_TRUE(a.peers().empty());
    EXPECT_TRUE(b.peers().empty());
}

TEST_F(Agents, CopyWithinThemselves)
{
    const Dram source(a, 3 * mib, 1);
    const Dram target(a, 3 * mib);
    finish(a.write(whole(a, source.region), whole(a, target.region), {"mine"}));
    EXPECT_TRUE(holds(target.buffer, 1));
    EXPECT_EQ(messages(a)[0], "mine");
}

TEST_F(Agents, MeetThroughAPort)
{
    const Dram source(a, block, 1, {.label = "first"});
    const Dram target(b, block);
    const uint16_t port = a.listen("127.0.0.1");
    EXPECT_EQ(b.connect("127.0.0.1", port), "a");
    EXPECT_EQ(a.peers(), std::vector<std::string>{"b"});
    finish(a.write(whole(a, source.region), whole(a, a.regions("b").at(0))));
    EXPECT_TRUE(holds(target.buffer, 1));

    const List before = whole(b, b.regions("a").at(0));
    const Dram later(a, block, 2, {.label = "second"});
    b.connect("127.0.0.1", port);
    EXPECT_EQ(b.regions("a").at(1).label, "second");
    finish(b.read(whole(b, target.region), before));

    EXPECT_REFUSED(b.listen("127.0.0.1", port), busy, "port " + std::to_string(port));
    EXPECT_REFUSED(Agent("a").connect("127.0.0.1", port), denied, "both agents are named");
}

TEST_F(Agents, WaitForAListenerThatComesLate)
{
    const uint16_t port = Agent("brief").listen("127.0.0.1");
    EXPECT_REFUSED(b.connect("127.0.0.1", port, 60ms), timed_out, "no agent answered");
    const std::jthread late([&] {
        std::this_thread::sleep_for(30ms);
        a.listen("127.0.0.1", port);
    });
    EXPECT_EQ(b.connect("127.0.0.1", port, deadline), "a");
}

class EventLoop : public ApiTestWith<bool> {};
INSTANTIATE_TEST_SUITE_P(, EventLoop, testing::Bool());

TEST_P(EventLoop, MissesNothing)
{
    for (const Transport& link : links) {
        Agent a("a", over(link, GetParam()));
        Agent b("b", over(link));
        Dram here(a, 3 * mib);
        Dram there(b, 3 * mib, 1);
        introduce(a, b);
        const auto loop_until = [&](const Condition& condition) {
            for (bool may_sleep = a.arm(); !condition(); may_sleep = a.arm()) {
                ASSERT_TRUE(!may_sleep || is_readable(a.event_fd(), 20s)) << link;
            }
        };
        Transfer read = a.read(whole(a, here.region), whole(a, there.region));
        loop_until([&] { return read.poll() == State::done; });
        EXPECT_TRUE(holds(here.buffer, 1));
        b.write(whole(b, there.region), whole(b, here.region), {"yours"});
        loop_until([&] { return !a.notifications().empty(); });
        wait_until([&] { // An idle agent lets the loop sleep.
            return a.arm() && !is_readable(a.event_fd(), 2ms);
        });
    }
}

class Threads : public ApiTestWith<bool> {};
INSTANTIATE_TEST_SUITE_P(, Threads, testing::Bool());

TEST_P(Threads, ShareAnAgentAndItsWorkers)
{
    constexpr size_t threads = 4;
    constexpr size_t rounds = 20;
    agent::Options options = over(tcp, GetParam());
    options.workers = 3;
    Agent a("a", options);
    Agent b("b", {.workers = 2, .ucx = options.ucx});
    const Dram target(b, threads * block);
    introduce(a, b);
    const List remote = blocks_of(a, target.region);
    std::vector<std::jthread> running;
    for (size_t mine = 0; mine < threads; ++mine) {
        running.emplace_back([&, mine] {
            for (size_t round = 1; round <= rounds; ++round) {
                const Dram out(a, block, mine * rounds + round);
                const Dram in(a, block);
                finish(a.write(whole(a, out.region), {remote, {&mine, 1}}, {"w"}));
                finish(a.read(whole(a, in.region), {remote, {&mine, 1}}, {.worker_id = round % 3}));
                EXPECT_TRUE(holds(in.buffer, mine * rounds + round));
            }
        });
    }
    EXPECT_EQ(messages(b, threads * rounds).size(), threads * rounds);
}

TEST(Workers, HaveConnectionsOfTheirOwn)
{
    agent::Options options = over(tcp);
    options.workers = 3;
    Agent a("a", options);
    Agent b("b", over(tcp));
    introduce(a, b);
    for (unsigned id = 0; id < a.workers(); ++id) {
        const size_t before = open_descriptors();
        a.notify("b", "first", id);
        messages(b);
        EXPECT_GE(open_descriptors(), before + 2) << "a socket at each end, for worker " << id;
    }
}

TEST(Explain, SaysWhyAPeerIsSlow)
{
    Agent a("a", over(tcp));
    Agent b("b", over(tcp));
    introduce(a, b);
    a.notify("b", "connected");
    messages(b);
    EXPECT_TRUE(contains(a.explain("b"), "not shm: UCX_TLS leaves it out\n    remedy: "));
    EXPECT_TRUE(contains(a.explain("b", Op::read, Kind::dram, Kind::vram), " get/ppln "));
    EXPECT_REFUSED(a.explain("b", Op::read, Kind::dram, Kind::file), invalid_argument,
                   "only dram and vram");
}

} // namespace
} // namespace weft::test::agents
