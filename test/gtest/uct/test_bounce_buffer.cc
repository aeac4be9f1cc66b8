// The parts of a shared copy that choose its method and place its chunks, and copies that use them.
#include "mover_fixture.h"
#include "uct/shm/link.h"

#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <random>

namespace weft::test {
namespace {

using uct::shm::BounceBuffer;
using uct::shm::CopyMethod;
using uct::shm::CopyTuner;

/// Feeds it made-up times, and returns how much longer they were than the best method's alone.
double excess(CopyTuner& tuner, const std::array<int, 3>& nanoseconds_a_kib, std::size_t mebibytes)
{
    double total = 0;
    for (std::size_t i = 0; i < mebibytes; ++i) {
        const int cost = nanoseconds_a_kib[static_cast<std::size_t>(tuner.method())];
        tuner.record(mib, std::chrono::nanoseconds(cost * 1024));
        total += cost;
    }
    const int least = *std::min_element(nanoseconds_a_kib.begin(), nanoseconds_a_kib.end());
    return total / least / static_cast<double>(mebibytes) - 1;
}

TEST(CopyTuner, StaysCloseToWhicheverMethodIsFastest)
{
    for (std::array costs : {std::array{50, 60, 100}, std::array{50, 140, 500}}) {
        do {
            CopyTuner tuner;
            EXPECT_LT(excess(tuner, costs, 10000), 0.05) << testing::PrintToString(costs);
        } while (std::next_permutation(costs.begin(), costs.end()));
    }
}

TEST(CopyTuner, NoticesThatALoserHasBecomeFaster)
{
    CopyTuner tuner;
    excess(tuner, {300, 100, 120}, 1000);
    excess(tuner, {40, 100, 120}, 1000);
    EXPECT_LT(excess(tuner, {40, 100, 120}, 2000), 0.1);
}

TEST(CopyTuner, LeavesAMethodThatHasBecomeSlow)
{
    CopyTuner tuner;
    excess(tuner, {50, 100, 120}, 1000);
    EXPECT_LT(excess(tuner, {400, 100, 120}, 400), 0.25);
}

TEST(CopyTuner, OutlivesOneInterruption)
{
    CopyTuner tuner;
    excess(tuner, {50, 100, 120}, 100);
    ASSERT_EQ(tuner.method(), CopyMethod::bounce);
    tuner.record(4 * mib, std::chrono::seconds(1));
    EXPECT_LT(excess(tuner, {50, 100, 120}, 1000), 0.1);
}

TEST(BounceBuffer, NoTwoChunksOfAQueueOverlap)
{
    std::mt19937 random(1);
    std::deque<std::pair<std::size_t, std::size_t>> queue;
    for (std::size_t i = 0, end = 0; i < 20000; ++i) {
        const std::size_t length =
            BounceBuffer::max_chunk - (random() % 16 == 0 ? random() % BounceBuffer::max_chunk : 0);
        const std::size_t start = BounceBuffer::place(end, length);
        end = start + length;
        ASSERT_LE(end, sizeof(BounceBuffer));
        for (const auto& [other_start, other_end] : queue) {
            ASSERT_TRUE(end <= other_start || other_end <= start) << i;
        }
        queue.emplace_back(start, end);
        if (queue.size() == uct::shm::queue_depth) {
            queue.pop_front();
        }
    }
}

TEST(BounceBuffer, HoldsNoChunkThatReachesBeyondIt)
{
    uct::shm::Chunk chunk{
        {}, 2, 0, CopyMethod::bounce, sizeof(BounceBuffer) - 10, {{{0, 0, 4}, {0, 0, 6}}}};
    EXPECT_TRUE(BounceBuffer::holds(chunk));
    chunk.segments[1].length = 7;
    EXPECT_FALSE(BounceBuffer::holds(chunk));
    chunk.segments[1].length = UINT64_MAX;
    EXPECT_FALSE(BounceBuffer::holds(chunk));
    chunk.segments[1].length = 6;
    chunk.bounce_offset = UINT64_MAX;
    EXPECT_FALSE(BounceBuffer::holds(chunk));
}

/// Both ends are in this process, and the far one has helped for long enough to be sent
/// chunks through the bounce buffer.
class MoverBounceBuffer : public MoverTest {
protected:
    void SetUp() override
    {
        const ScopedVariable no_threads("UCX_COPY_THREADS", "0"); // With them nothing is bounced.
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

} // namespace
} // namespace weft::test
