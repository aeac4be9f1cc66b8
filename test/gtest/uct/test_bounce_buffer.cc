// The parts of a shared copy that choose its method and place its chunks. test_mover.cc moves bytes
// with them.
#include "uct/shm/bounce_buffer.h"

#include <gtest/gtest.h>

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

} // namespace
} // namespace weft::test
