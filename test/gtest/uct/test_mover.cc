// The one suite that every Mover passes.
#include "support.h"
#include "uct/shm/link.h"
#include "uct/shm/skew.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <deque>
#include <random>

namespace weft::test {
namespace {

using uct::Hint;
using uct::Key;
using uct::Segment;

constexpr std::size_t target_size = 12 * mib;
constexpr std::size_t target_seed = 1;

/// What the owner of the memory can be asked to do. It answers with a key, or with a checksum.
enum class Order : std::uint8_t { expose, allocate, revoke, sum, close };

/// The passive side: a worker's end of the link, and one region.
class Owner {
public:
    explicit Owner(uct::Bare& worker) : worker_(worker)
    {
        end_.link = worker.accept();
        end_.start();
    }

    ByteVector obey(Order order)
    {
        ByteVector answer;
        if (order == Order::expose || order == Order::allocate) {
            append(answer, bytes_of(open(order)));
            return answer;
        }
        if (order == Order::revoke) {
            region_.reset();
        } else if (order == Order::close) {
            end_.link->close();
        }
        const bool is_shared = region_ && region_->key().file_offset != 0;
        const Bytes bytes(is_shared ? pointer_to(region_->key().address) : own_.data(),
                          target_size);
        append(answer, bytes_of(sum_of(bytes)));
        return answer;
    }

    static std::size_t sum_of(Bytes bytes)
    {
        return std::hash<std::string_view>{}(
            {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    }

private:
    Key open(Order order)
    {
        region_.reset();
        region_ = order == Order::expose
                      ? worker_.memory().expose(own_.data(), target_size, all_rights)
                      : worker_.memory().allocate(target_size, all_rights);
        worker_.publish(*region_);
        copy_bytes(pointer_to(region_->key().address), pattern(target_size, target_seed));
        return region_->key();
    }

    uct::Bare& worker_;
    ByteVector own_ = ByteVector(target_size);
    std::unique_ptr<uct::Region> region_;
    End end_;
};

struct Setting {
    const char* name;
    Kind kind;
    bool forks;
    bool peer_progresses;
};

std::ostream& operator<<(std::ostream& out, const Setting& setting)
{
    return out << setting.name;
}

void serve(const Channel& channel, const Kind& kind, bool progresses)
{
    const auto worker = kind.open();
    channel.send(worker->address());
    Owner owner(*worker);
    for (;;) {
        while (progresses && !channel.has_input()) {
            if (worker->transport().progress() == 0) {
                std::this_thread::yield();
            }
        }
        channel.send(owner.obey(load<Order>(channel.receive().data())));
    }
}

class MoverTest : public testing::TestWithParam<Setting> {
protected:
    void SetUp() override
    {
        if (GetParam().forks) {
            child = std::make_unique<Child>([](const Channel& channel) {
                serve(channel, GetParam().kind, GetParam().peer_progresses);
            });
        }
        workers = std::make_unique<Workers>(GetParam().kind, true);
        end.link =
            workers->near().connect(child ? child->channel().receive() : workers->far().address());
        owner = child ? nullptr : std::make_unique<Owner>(workers->far());
        end.start();
        if (!mover().describe().can_get || !mover().describe().can_put) {
            GTEST_SKIP() << mover().describe().limit.text();
        }
        open(Order::expose);
    }

    uct::Mover& mover() const { return *end.link->mover(); }
    static bool is_rdma() { return GetParam().kind.is_rdma(); }

    ByteVector ask(Order order) const
    {
        if (child) {
            child->channel().send(bytes_of(order));
        }
        return child ? child->channel().receive() : owner->obey(order);
    }

    std::size_t target_sum(Order order = Order::sum) const
    {
        return load<std::size_t>(ask(order).data());
    }

    void open(Order order)
    {
        key = load<Key>(ask(order).data());
        mapping = mover().import_key(key);
        expected = pattern(target_size, target_seed);
    }

    Segment segment(std::size_t local_offset, std::size_t remote_offset, std::size_t length) const
    {
        return {address_of(local.data()) + local_offset, key.address + remote_offset, length};
    }

    Segment whole() const { return segment(0, 0, target_size); }

    Operation& post(bool is_put, std::vector<Segment> list, Hint hint = Hint::now)
    {
        Operation& operation = operations.emplace_back(std::move(list), key.name);
        operation.keys = &key.adapters;
        operation.started(is_put ? mover().put(operation, hint) : mover().get(operation, hint));
        return operation;
    }

    Status finish(const Operation& operation) const
    {
        EXPECT_TRUE(eventually([&] {
            progress();
            return operation.endings != 0;
        }));
        EXPECT_EQ(operation.endings, 1U);
        return operation.status;
    }

    void progress() const
    {
        GetParam().peer_progresses ? workers->progress() : workers->near().transport().progress();
    }

    /// Moves the list in one direction, and checks every byte on both sides.
    void check(bool is_put, const std::vector<Segment>& list, Hint hint = Hint::now)
    {
        ByteVector expected_local = local = pattern(target_size, operations.size() + 2);
        std::vector<Segment> placed;
        for (const auto& [here, there, length] : list) {
            placed.push_back(segment(here, there, length));
            std::byte* ours = expected_local.data() + here;
            std::byte* theirs = expected.data() + there;
            std::memcpy(is_put ? theirs : ours, is_put ? ours : theirs, length);
        }
        EXPECT_EQ(finish(post(is_put, placed, hint)), UCS_OK);
        EXPECT_TRUE(is_same(local, expected_local));
        EXPECT_EQ(target_sum(), Owner::sum_of(expected));
    }

    static bool is_same(Bytes one, Bytes other)
    {
        return std::memcmp(one.data(), other.data(), one.size()) == 0;
    }

    std::unique_ptr<Child> child;
    std::unique_ptr<Workers> workers;
    std::unique_ptr<Owner> owner;
    ByteVector local = pattern(target_size, 0);
    ByteVector expected;
    std::deque<Operation> operations;
    End end;
    Key key{};
    uct::RemoteMapping mapping;
};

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

TEST(SkewedGet, PutsEveryByteInItsPlaceAndNoOther)
{
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    const std::array sockets{Fd(ends[0]), Fd(ends[1])};
    const uct::shm::Process itself(sockets[0].get(), uct::shm::probe_address());
    if (!itself.can_read()) {
        GTEST_SKIP() << itself.limit().text();
    }
    const ByteVector source = pattern(mib, 1);
    for (const std::size_t count : {1, 32, 33, 64}) {
        ByteVector target = pattern(mib, 2);
        ByteVector wanted = target;
        std::vector<Segment> list;
        for (std::size_t i = 0, at = 3; i < count; ++i) {
            const std::size_t length = i % 4 == 1 ? 250 + i : 5000 + 61 * i;
            list.push_back({address_of(&target[at]), address_of(&source[at + 5]), length});
            copy_bytes(&wanted[at], {&source[at + 5], length});
            at += length + i % 3;
        }
        EXPECT_EQ(uct::shm::get_skewed(itself, list), UCS_OK);
        EXPECT_TRUE(target == wanted) << count;
    }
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
    local = pattern(target_size, 9);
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

INSTANTIATE_TEST_SUITE_P(
    , MoverTest,
    testing::ValuesIn(usual_or_rdma<Setting>({{"self", self_kind, false, true},
                                              {"shm", shm_kind, false, true},
                                              {"shm_idle_process", shm_kind, true, false},
                                              {"shm_busy_process", shm_kind, true, true}},
                                             {{"rc", rc_kind, false, false}})),
    testing::PrintToStringParamName());

/// Both ends are in this process, and the far one has helped for long enough to be sent
/// chunks through the bounce buffer.
class MoverBounceBuffer : public MoverTest {
protected:
    void SetUp() override
    {
        MoverTest::SetUp();
        if (!IsSkipped()) {
            earn_bounce_buffer();
        }
    }

    /// It stops early in the tuner's first sample, which is the bounce buffer's.
    void earn_bounce_buffer()
    {
        check(true, {{0, 0, 4 * mib}});
        ASSERT_TRUE(eventually([&] {
            check(true, {{0, 0, 2 * mib}});
            return resident_segment_bytes() > mib;
        }));
    }
};

TEST_P(MoverBounceBuffer, MovesEveryByteByEachMethodInTurn)
{
    std::vector<Segment> scattered;
    for (std::size_t at = 0; at + 5000 <= target_size; at += 5000) {
        scattered.push_back({at, target_size - 5000 - at, 1 + at % 4999});
    }
    for (const bool is_put : {true, false, false, true}) {
        check(is_put, {{1, 3, target_size - 3}});
        check(!is_put, scattered);
    }
}

TEST_P(MoverBounceBuffer, FinishesWhenThePeerStopsHelping)
{
    for (const bool is_put : {true, false}) {
        check(!is_put, {{0, 0, target_size}});
        local = pattern(target_size, 77);
        const Operation& operation = post(is_put, {whole()});
        workers->far().transport().progress();
        EXPECT_TRUE(eventually([&] {
            workers->near().transport().progress();
            return operation.endings != 0;
        }));
        EXPECT_EQ(operation.status, UCS_OK);
        EXPECT_EQ(target_sum(), Owner::sum_of(local));
        expected = local;
    }
}

TEST_P(MoverBounceBuffer, MemoryThatIsGoneOrShutGivesAnErrorAndNoCrash)
{
    const Mapping pages = Mapping::of_zeros(32 * kib + 2 * page_size());
    ByteVector own(pages.size());
    std::byte* const second = pages.data() + page_size();
    const auto piece = [&](std::size_t offset, std::size_t length) {
        return Segment{address_of(&own[offset]), address_of(pages.data() + offset), length};
    };
    const std::vector<Segment> lists[] = {{piece(0, pages.size())},
                                          {piece(3 * page_size(), 8), piece(page_size() - 4, 8),
                                           piece(0, 8), piece(2 * page_size(), 32 * kib)}};
    const auto refusals = [&](bool is_put) {
        return std::count_if(std::begin(lists), std::end(lists), [&](const auto& segments) {
            check(false, {{0, 0, 256 * kib}}); // So that the peer still counts as helping.
            const Operation& operation = post(is_put, segments);
            workers->far().transport().progress();
            return finish(operation) == UCS_ERR_INVALID_ADDR;
        });
    };
    EXPECT_EQ(refusals(true), 0);
    ASSERT_EQ(mprotect(second, page_size(), PROT_READ), 0);
    EXPECT_EQ(refusals(true), 2);
    EXPECT_EQ(refusals(false), 0);
    ASSERT_EQ(mprotect(second, page_size(), PROT_NONE), 0);
    EXPECT_EQ(refusals(false), 2);
    ASSERT_EQ(munmap(second, page_size()), 0);
    EXPECT_EQ(refusals(false), 2);
}

TEST_P(MoverBounceBuffer, IsGivenBackByARestingLinkAndTakenAgain)
{
    auto& link = static_cast<uct::shm::ShmLink&>(*end.link);
    link.trim();
    EXPECT_GT(resident_segment_bytes(), mib);
    link.trim();
    EXPECT_LT(resident_segment_bytes(), mib);
    earn_bounce_buffer();
}

INSTANTIATE_TEST_SUITE_P(, MoverBounceBuffer,
                         testing::Values(Setting{"shm", shm_kind, false, true}),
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
                                         Setting{"busy", shm_kind, true, true}),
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

INSTANTIATE_TEST_SUITE_P(, MoverThreads, testing::Values(Setting{"shm", shm_kind, false, false}),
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
