// The one suite that every Mover passes.
#include "mover_fixture.h"
#include "uct/shm/link.h"

#include <poll.h>

#include <random>

namespace weft::test {
namespace {

TEST_P(MoverTest, MovesOneSegmentOfAnySize)
{
    for (const std::size_t length : {0UL, 1UL, 32 * kib, 32 * kib + 1, target_size - 5}) {
        check(true, {{3, 5, length}});
        check(false, {{5, 1, length}}, Hint::more);
    }
}

TEST_P(MoverTest, MovesScatteredLists)
{
    std::mt19937 random(3);
    for (const std::size_t count : {0, 64, 65, 1200}) {
        std::vector<Segment> list;
        for (std::size_t i = 0; i < count; ++i) {
            list.push_back({i * 10000, (count - 1 - i) * 10000, random() % 10001});
        }
        check(count % 2 == 0, list);
        check(count % 2 != 0, list, Hint::part);
    }
}

TEST_P(MoverTest, GetsFromABusyPeerAloneAndFailsOnlyTheBadOne)
{
    if (GetParam().kind.name != shm_kind.name) {
        GTEST_SKIP() << "only the kernel's copy is shared with the peer";
    }
    ByteVector wanted = local;
    constexpr std::size_t bad = 70;
    for (std::size_t i = 0, at = 0; i < 100; ++i) {
        const std::size_t length = i % 25 == 3 ? mib + i : 1 + 997 * i;
        Segment one = segment(at, at + 16 * (i % 3), length);
        if (i == bad) {
            one.remote = 8;
        } else {
            copy_bytes(&wanted[at], Bytes(expected).subspan(one.remote - key.address, length));
        }
        Operation& get = operations.emplace_back(std::vector{one});
        get.is_peer_busy = true;
        get.started(mover().get(get, Hint::more));
        at += length + i % 2;
    }
    for (std::size_t i = 0; i < operations.size(); ++i) {
        EXPECT_EQ(finish(operations[i]), i == bad ? UCS_ERR_INVALID_ADDR : UCS_OK) << i;
    }
    EXPECT_TRUE(is_same(local, wanted));
}

TEST_P(MoverTest, FinishesAListThatEndsInEmptySegments)
{
    std::vector<Segment> list(130);
    list[0].length = 256 * kib;
    check(true, list);
}

TEST_P(MoverTest, MixesManyPutsAndGets)
{
    constexpr std::size_t block = 4 * kib;
    ByteVector expected_local = local;
    for (std::size_t at = 0; at < target_size; at += block) {
        const bool is_put = at / block % 100 < 60;
        std::memcpy(&(is_put ? expected : expected_local)[at], &(is_put ? local : expected)[at],
                    block);
        post(is_put, {segment(at, at, block)}, Hint::more);
    }
    EXPECT_EQ(operations.front().status, is_rdma() ? UCS_INPROGRESS : UCS_OK)
        << "the first of a burst goes at once";
    for (const Operation& operation : operations) {
        ASSERT_EQ(finish(operation), UCS_OK);
    }
    EXPECT_TRUE(is_same(local, expected_local));
    EXPECT_EQ(target_sum(), Owner::sum_of(expected));
}

TEST_P(MoverTest, FinishesUnattendedAndWakesItsWorker)
{
    uct::Bare& worker = workers->near();
    worker.transport().progress();
    worker.wakeup().reset();
    ASSERT_TRUE(worker.transport().arm());
    const Operation& large = post(true, {segment(100, 100, target_size - 100)});
    const Operation& held = post(true, {segment(0, 0, 100)}, Hint::part);
    const bool is_pending = held.endings == 0;
    EXPECT_TRUE(eventually([&] { return target_sum() == Owner::sum_of(local); }));
    EXPECT_TRUE(!is_pending || wait_for(worker.wakeup().fd(), POLLIN, patience.count()));
    EXPECT_EQ(held.endings, is_pending ? 0U : 1U) << "completions come only from progress";
    EXPECT_EQ(finish(large), UCS_OK);
    EXPECT_EQ(finish(held), UCS_OK);
}

TEST_P(MoverTest, ABadAddressFailsOnlyItsOwnTransfer)
{
    for (const std::size_t length : {100UL, 300 * kib}) {
        const Segment bad{address_of(local.data()), page_size(), length};
        const Operation& before = post(false, {segment(mib, 0, 100)}, Hint::part);
        const Operation& broken = post(false, {bad, segment(2 * mib, 0, length)}, Hint::part);
        const Operation& after = post(false, {segment(3 * mib, 0, 100)}, Hint::part);
        EXPECT_EQ(finish(before), UCS_OK);
        EXPECT_EQ(finish(broken), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(finish(after), UCS_OK);
        EXPECT_EQ(finish(post(true, {bad})), UCS_ERR_INVALID_ADDR);
    }
    EXPECT_TRUE(is_same(Bytes(local).subspan(3 * mib, 100), expected));
}

TEST_P(MoverTest, ReachesPromisedMemoryWithoutARegion)
{
    if (is_rdma()) {
        GTEST_SKIP() << "an adapter reaches only registered memory";
    }
    ask(Order::revoke);
    key.name = {};
    check(false, {{0, 0, mib}});
}

TEST_P(MoverTest, RefusesARevokedRegion)
{
    const Key stale = key;
    EXPECT_TRUE(is_rdma() || *mapping.generation == key.name.generation);
    open(Order::expose);
    ASSERT_EQ(key.name.index, stale.name.index);
    key = stale;
    EXPECT_TRUE(is_rdma() || *mapping.generation != key.name.generation);
    EXPECT_EQ(finish(post(true, {segment(0, 0, 8)})), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(finish(post(true, {whole()})), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(target_sum(), Owner::sum_of(expected));
}

TEST_P(MoverTest, RefusesAnInventedRegion)
{
    key.name.index = uct::MemoryDomain::max_regions;
    key.adapters = {};
    EXPECT_FALSE(mover().import_key(key).is_reachable());
    EXPECT_EQ(finish(post(true, {whole()})), UCS_ERR_INVALID_ADDR);
}

TEST_P(MoverTest, WritesNothingOnceARevokeHasReturned)
{
    const Operation& operation = post(true, {whole()});
    progress();
    const std::size_t at_revoke = target_sum(Order::revoke);
    const Status status = finish(operation);
    EXPECT_EQ(target_sum(), at_revoke);
    EXPECT_EQ(status, at_revoke == Owner::sum_of(local) ? UCS_OK : UCS_ERR_INVALID_ADDR);
}

TEST_P(MoverTest, MapsAllocatedMemory)
{
    EXPECT_EQ(mapping.base != nullptr, mover().describe().maps_all);
    if (!mover().describe().maps_shared) {
        GTEST_SKIP() << "the transport maps nothing";
    }
    for (int region = 0; region < 2; ++region) {
        open(Order::allocate);
        ASSERT_NE(mapping.base, nullptr);
        EXPECT_TRUE(is_same(expected, {mapping.base, target_size}));
        mapping.base[target_size - 1] = expected.back() = std::byte{0};
        check(true, {{0, 0, mib}});
    }
}

TEST_P(MoverTest, TouchesNoBufferOnceClosed)
{
    const Operation& operation = post(false, {whole()});
    progress();
    end.link->close();
    const unsigned endings = operation.endings;
    std::memset(local.data(), 0, target_size);
    workers->settle();
    EXPECT_TRUE(is_same(local, ByteVector(target_size)));
    EXPECT_EQ(operation.endings, endings);
    EXPECT_EQ(finish(post(false, {whole()})), UCS_ERR_NOT_CONNECTED);
}

TEST_P(MoverTest, WritesNothingOnceThePeerHasClosed)
{
    key.name = {};
    post(true, {whole()});
    progress();
    const std::size_t at_close = target_sum(Order::close);
    const ByteVector of_unfinished_put = std::exchange(local, pattern(target_size, 9));
    const Status late = post(true, {segment(0, 0, 8)}).status;
    EXPECT_TRUE(late == UCS_ERR_CONNECTION_RESET || (is_rdma() && late == UCS_INPROGRESS)) << late;
    EXPECT_TRUE(workers->progress_until([&] { return !end.errors.empty(); }));
    EXPECT_EQ(target_sum(), at_close);
}

TEST_P(MoverTest, ClosesFromWithinACompletion)
{
    Operation& first = post(false, {segment(0, 0, 8)}, Hint::part);
    const Operation& second = post(false, {segment(8, 8, 8)}, Hint::part);
    const unsigned endings = second.endings;
    first.after_end = [&] { end.link->close(); };
    EXPECT_EQ(finish(first), UCS_OK);
    workers->settle();
    EXPECT_EQ(second.endings, endings);
}

INSTANTIATE_TEST_SUITE_P(, MoverTest,
                         testing::ValuesIn(usual_or_rdma<Setting>(
                             {{"self", self_kind, false, true},
                              {"shm", shm_kind, false, true},
                              {"shm_idle_process", shm_kind, true, false},
                              {"shm_busy_process", shm_kind, true, true},
                              {"shm_threads", shm_threads_kind, false, true},
                              {"shm_threads_idle_process", shm_threads_kind, true, false}},
                             {{"rc", rc_kind, false, false}})),
                         testing::PrintToStringParamName());

using MoverPeerProcess = MoverTest;

TEST_P(MoverPeerProcess, DeathInMidCopyEndsTheLink)
{
    open(Order::allocate);
    post(false, {whole()});
    progress();
    child->kill();
    EXPECT_TRUE(workers->progress_until([&] { return !end.errors.empty(); }));
    end.link.reset();
    EXPECT_TRUE(is_same(expected, {mapping.base, target_size})) << "a mapping outlives its mover";
}

INSTANTIATE_TEST_SUITE_P(, MoverPeerProcess,
                         testing::Values(Setting{"idle", shm_kind, true, false},
                                         Setting{"busy", shm_kind, true, true},
                                         Setting{"threads", shm_threads_kind, true, true}),
                         testing::PrintToStringParamName());

using MoverThreads = MoverTest;

TEST_P(MoverThreads, ThePeerHelpsWhileRegionsComeAndGo)
{
    std::atomic<bool> stop = false;
    std::thread helper([&] {
        EXPECT_TRUE(eventually([&] {
            workers->far().transport().progress();
            workers->near().memory().allocate(1, all_rights).reset();
            workers->far().memory().allocate(1, all_rights).reset();
            return stop.load();
        }));
    });
    for (int round = 0; round < 20; ++round) {
        EXPECT_EQ(finish(post(round % 2 == 0, {whole()}, Hint::more)), UCS_OK);
    }
    stop = true;
    helper.join();
    EXPECT_TRUE(is_same(local, pattern(target_size, 0)));
    EXPECT_EQ(target_sum(), Owner::sum_of(local));
}

TEST_P(MoverThreads, LinksComeAndGoDuringAnUnattendedCopy)
{
    const Operation& large = post(true, {whole()});
    EXPECT_TRUE(eventually([&] {
        End ours;
        End theirs;
        workers->join(ours, theirs);
        return target_sum() == Owner::sum_of(local);
    }));
    EXPECT_EQ(finish(large), UCS_OK);
}

INSTANTIATE_TEST_SUITE_P(, MoverThreads,
                         testing::Values(Setting{"shm", shm_kind, false, false},
                                         Setting{"shm_threads", shm_threads_kind, false, false}),
                         testing::PrintToStringParamName());

TEST(ShmMover, SaysWhyItCannotCopy)
{
    const Workers workers({"mm", "posix"});
    End a;
    End b;
    workers.join(a, b);
    const uct::MoverInfo info = a.link->mover()->describe();
    EXPECT_FALSE(info.can_get || info.can_put);
    EXPECT_EQ(info.limit.text(),
              "UCX_TLS leaves out cma on one side; name sm or cma in it on both");
    const auto region = workers.far().memory().allocate(100, all_rights);
    EXPECT_NE(a.link->mover()->import_key(region->key()).base, nullptr);
}

TEST(ShmMover, WorksBeforeItsLinkStarts)
{
    const Workers workers(shm_kind);
    const ByteVector from = pattern(mib, 1);
    ByteVector to(mib);
    Operation operation({{address_of(to.data()), address_of(from.data()), mib}});
    End a;
    End b;
    workers.join(a, b);
    if (!a.link->mover()->describe().can_get) {
        GTEST_SKIP() << a.link->mover()->describe().limit.text();
    }
    operation.started(a.link->mover()->get(operation, Hint::now));
    a.start();
    ASSERT_TRUE(workers.progress_until([&] { return operation.endings != 0; }));
    EXPECT_TRUE(to == from);
}

} // namespace
} // namespace weft::test
