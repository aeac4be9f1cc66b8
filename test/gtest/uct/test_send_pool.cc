// The pool of a worker's long messages: alone, and under shm links.
#include "link_fixture.h"
#include "uct/shm/link.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <random>

namespace weft::test {
namespace {

using uct::SendPool;

/// What the pool sees of a ring, with the messages that its reader has yet to read.
struct PoolRing : NonMovable {
    explicit PoolRing(SendPool& of_pool) : pool(of_pool), pins(pool.add_ring(consumed)) {}

    const std::byte* send(const ByteVector& payload)
    {
        const std::byte* place = pool.store({}, payload, pins, consumed + unread.size() + 1);
        if (place != nullptr) {
            unread.emplace_back(place, payload);
        }
        return place;
    }

    void read_all()
    {
        for (; !unread.empty(); unread.pop_front(), ++consumed) {
            const auto& [place, expected] = unread.front();
            ASSERT_EQ(std::memcmp(place, expected.data(), expected.size()), 0);
        }
    }

    /// Returns how many bytes the pool took.
    std::size_t fill()
    {
        std::size_t count = 0;
        while (count < 1000 && send(pattern(16 * kib, count)) != nullptr) {
            ++count;
        }
        return count * 16 * kib;
    }

    SendPool& pool;
    std::atomic<std::uint64_t> consumed = 0;
    SendPool::Pins& pins;
    std::deque<std::pair<const std::byte*, ByteVector>> unread;
};

TEST(SendPool, OverwritesNoUnreadMessage)
{
    SendPool pool;
    std::deque<PoolRing> rings;
    std::vector<ByteVector> payloads;
    for (std::size_t i = 0; i < 5; ++i) {
        rings.emplace_back(pool);
        payloads.push_back(pattern(3000 + 7001 * i, i));
    }
    std::mt19937 random(1);
    unsigned refusals = 0;
    for (int i = 0; i < 20000; ++i) {
        ByteVector& payload = payloads[random() % payloads.size()];
        if (random() % 2 == 0) {
            payload[random() % payload.size()] ^= std::byte{1};
        }
        refusals += rings[random() % rings.size()].send(payload) == nullptr ? 1 : 0;
        if (random() % 16 == 0) {
            rings[random() % rings.size()].read_all();
        }
    }
    EXPECT_GT(refusals, 0U) << "the pool was never full";
    EXPECT_LT(refusals, 10000U);
}

TEST(SendPool, WritesAMessageAgainOnlyIfItHasChanged)
{
    SendPool pool;
    PoolRing one(pool);
    PoolRing other(pool);
    ByteVector payload = pattern(10000, 1);
    const std::byte* first = one.send(payload);
    EXPECT_EQ(other.send(payload), first);
    payload[5000] ^= std::byte{1};
    EXPECT_NE(one.send(payload), first);
    one.read_all();
    other.read_all();
}

TEST(SendPool, KeepsRoomForOthersWhileOneReaderHasStalled)
{
    SendPool pool;
    PoolRing stalled(pool);
    PoolRing live(pool);
    EXPECT_GE(stalled.fill(), 800 * kib);
    for (std::size_t i = 0; i < 200; ++i) {
        const ByteVector payload = pattern(16 * kib, i);
        ASSERT_NE(live.send(payload), nullptr) << i;
        EXPECT_EQ(stalled.send(payload), nullptr) << "it took a zone by sharing a message";
        live.read_all();
    }
    stalled.read_all();
}

TEST(SendPool, HoldsAClosedRingsMessagesUntilItsReaderHasLeft)
{
    SendPool pool;
    PoolRing closed(pool);
    PoolRing live(pool);
    std::atomic<bool> has_left = false;
    closed.fill();
    pool.remove_ring(closed.pins, {}, has_left, getpid());
    pool.trim();
    pool.trim();
    EXPECT_LT(live.fill(), 256 * kib);
    live.read_all();
    for (const auto& [place, expected] : closed.unread) {
        ASSERT_EQ(std::memcmp(place, expected.data(), expected.size()), 0);
    }
    has_left = true;
    EXPECT_GE(live.fill(), 800 * kib);
}

TEST(SendPool, GivesBackItsPagesOnlyWhenAllIsReadAndItHasRested)
{
    SendPool pool;
    PoolRing ring(pool);
    const auto blocks = [&] {
        struct stat status {};
        EXPECT_EQ(fstat(pool.file().get(), &status), 0);
        return status.st_blocks;
    };
    ring.fill();
    pool.trim();
    pool.trim();
    ring.read_all();
    ring.send(pattern(5000, 1));
    ring.read_all();
    pool.trim();
    EXPECT_NE(blocks(), 0);
    pool.trim();
    EXPECT_EQ(blocks(), 0);
    EXPECT_GE(ring.fill(), 800 * kib);
    ring.read_all();
}

TEST(SendPool, IsTheOnlyOtherPlaceThatAReaderLooks)
{
    const Mapping memory = Mapping::of_zeros(sizeof(uct::RingMemory));
    uct::RingSignals signals{};
    uct::RingReader reader(*memory.as<uct::RingMemory>(), signals);
    constexpr std::uint64_t base = uct::Announcement::pool_base;
    EXPECT_EQ(reader.data_of({8, base, 1, 1}), nullptr);
    const ByteVector pool(100);
    reader.use_pool(pool);
    EXPECT_EQ(reader.data_of({8, base + 92, 1, 1}), &pool[92]);
    EXPECT_EQ(reader.data_of({9, base + 92, 1, 1}), nullptr);
    EXPECT_EQ(reader.data_of({0, base + 101, 1, 1}), nullptr);
    EXPECT_EQ(reader.data_of({8, base - 8, 1, 1}), nullptr);
}

class PooledLinks : public LinkTest {
protected:
    void SetUp() override
    {
        LinkTest::SetUp();
        if (!a.link->mover()->describe().can_put) {
            GTEST_SKIP() << a.link->mover()->describe().limit.text();
        }
    }

    void stream(std::size_t total)
    {
        for (std::size_t done = 0; done < total; done += max_bulk()) {
            send_bulk(16, max_bulk());
        }
        expect_delivery();
    }

    /// The writer has one, and each reader another.
    static std::size_t pool_mappings()
    {
        std::ifstream maps("/proc/self/maps");
        std::size_t count = 0;
        for (std::string line; std::getline(maps, line);) {
            count += line.find("weft-pool") != std::string::npos ? 1 : 0;
        }
        return count;
    }
};

TEST_P(PooledLinks, TakeLittleMemoryOfTheirOwnHoweverBusy)
{
    stream(16 * mib);
    EXPECT_EQ(pool_mappings(), 2U);
    EXPECT_LT(resident_segment_bytes(), 128 * kib);
}

TEST_P(PooledLinks, AreNotBlockedByAbandonedRoom)
{
    stream(mib);
    for (int i = 0; i < 500; ++i) {
        ASSERT_NE(a.link->reserve(8 * kib), nullptr);
    }
    stream(mib);
}

TEST_P(PooledLinks, KeepAPeersPoolFromAForkedChild)
{
    stream(mib);
    Child child([](const Channel& channel) { channel.send(bytes_of(pool_mappings())); });
    EXPECT_EQ(load<std::size_t>(child.channel().receive().data()), 1U);
}

TEST_P(PooledLinks, YieldToANeighbourOnlyWhileItShowsLife)
{
    auto& near = static_cast<uct::shm::ShmLink&>(*a.link);
    auto& far = static_cast<uct::shm::ShmLink&>(*b.link);
    EXPECT_TRUE(eventually([&] { return !near.exchange_signs_of_life(); }));
    far.exchange_signs_of_life();
    EXPECT_TRUE(near.exchange_signs_of_life());
}

TEST_P(PooledLinks, DeliverWhatWasSentBeforeAClose)
{
    stream(mib);
    for (int i = 0; i < 20; ++i) {
        send_bulk(16, max_bulk());
    }
    a.link.reset();
    const auto third = GetParam().open();
    End sender;
    End receiver;
    sender.link = workers->near().connect(third->address());
    receiver.link = third->accept();
    sender.start();
    receiver.start();
    for (std::size_t i = 0; i < 400; ++i) {
        const Message message = numbered(i, 16 * kib);
        ASSERT_EQ(sender.send(message), UCS_OK);
        third->transport().progress();
        ASSERT_EQ(std::exchange(receiver.messages, {}), std::vector{message});
    }
    expect_reset_after_delivery();
}

TEST_P(PooledLinks, GoOnWhileStalledReadersHoldThePool)
{
    const auto asleep = GetParam().open();
    std::array<End, 3> senders;
    std::array<End, 3> receivers;
    std::array<std::vector<Message>, 3> unread;
    for (std::size_t i = 0; i < senders.size(); ++i) {
        senders[i].link = workers->near().connect(asleep->address());
        receivers[i].link = asleep->accept();
        senders[i].start();
        receivers[i].start();
    }
    const auto send_next = [&](std::size_t i) {
        const Message message = numbered(unread[i].size() + i, 16 * kib);
        const bool is_sent = senders[i].send(message) == UCS_OK;
        if (is_sent) {
            unread[i].push_back(message);
        }
        return is_sent;
    };
    const auto wake = [&] {
        return eventually([&] { return asleep->transport().progress() == 0; });
    };
    for (std::size_t i = 0; i < senders.size(); ++i) {
        ASSERT_TRUE(send_next(i));
    }
    ASSERT_TRUE(wake());
    std::size_t total = 0;
    for (std::size_t i = 0; i < senders.size(); ++i) {
        for (; send_next(i); total += 16 * kib) {
        }
    }
    ASSERT_GT(total, SendPool::zone_count * 32 * kib) << "the pool is not full";
    stream(4 * mib);
    ASSERT_TRUE(wake());
    for (std::size_t i = 0; i < senders.size(); ++i) {
        EXPECT_TRUE(receivers[i].messages == unread[i]);
    }
}

TEST_P(PooledLinks, DoWithoutAPoolThatTheReaderCannotTake)
{
    send_bulk(16, max_bulk());
    rlimit limit{};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    const rlimit none{0, limit.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    workers->progress();
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    stream(2 * mib);
    EXPECT_EQ(pool_mappings(), 1U);
}

TEST_P(PooledLinks, ShowThePoolToNoPeerThatMayNotReadTheProcess)
{
    const auto stranger = shm_without_copy_kind.open();
    End sender;
    End receiver;
    sender.link = workers->near().connect(stranger->address());
    receiver.link = stranger->accept();
    sender.start();
    receiver.start();
    for (std::size_t i = 0; i < 10; ++i) {
        ASSERT_EQ(sender.send(numbered(i, 16 * kib)), UCS_OK);
        stranger->transport().progress();
    }
    EXPECT_EQ(receiver.messages.size(), 10U);
    EXPECT_EQ(pool_mappings(), 0U);
}

INSTANTIATE_TEST_SUITE_P(, PooledLinks, testing::Values(shm_kind),
                         testing::PrintToStringParamName());

} // namespace
} // namespace weft::test
