// The parts of a shared copy that choose and place its way. test_mover.cc moves bytes with them.
#include "uct/shm/relay.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>

namespace weft::test {
namespace {

using uct::shm::BounceBuffer;
using uct::shm::CopyTuner;
using uct::shm::Way;

/// Feeds it made-up times, and returns how much longer they were than the best way's alone.
double excess(CopyTuner& contest, const std::array<int, 3>& nanoseconds_a_kib,
              std::size_t mebibytes)
{
    double total = 0;
    for (std::size_t i = 0; i < mebibytes; ++i) {
        const int cost = nanoseconds_a_kib[static_cast<std::size_t>(contest.way())];
        contest.record(mib, std::chrono::nanoseconds(cost * 1024));
        total += cost;
    }
    const int least = *std::min_element(nanoseconds_a_kib.begin(), nanoseconds_a_kib.end());
    return total / least / static_cast<double>(mebibytes) - 1;
}

TEST(CopyTuner, StaysCloseToWhicheverWayIsFastest)
{
    for (std::array costs : {std::array{50, 60, 100}, std::array{50, 140, 500}}) {
        do {
            CopyTuner contest;
            EXPECT_LT(excess(contest, costs, 10000), 0.05) << testing::PrintToString(costs);
        } while (std::next_permutation(costs.begin(), costs.end()));
    }
}

TEST(CopyTuner, NoticesThatALoserHasBecomeFaster)
{
    CopyTuner contest;
    excess(contest, {300, 100, 120}, 1000);
    excess(contest, {40, 100, 120}, 1000);
    EXPECT_LT(excess(contest, {40, 100, 120}, 2000), 0.1);
}

TEST(CopyTuner, LeavesAWayThatHasBecomeSlow)
{
    CopyTuner contest;
    excess(contest, {50, 100, 120}, 1000);
    EXPECT_LT(excess(contest, {400, 100, 120}, 400), 0.25);
}

TEST(CopyTuner, OutlivesOneInterruption)
{
    CopyTuner contest;
    excess(contest, {50, 100, 120}, 100);
    ASSERT_EQ(contest.way(), Way::relay);
    contest.record(4 * mib, std::chrono::seconds(1));
    EXPECT_LT(excess(contest, {50, 100, 120}, 1000), 0.1);
}

TEST(BounceBuffer, NoTwoChunksOfABoardOverlap)
{
    std::mt19937 random(1);
    std::deque<std::pair<std::size_t, std::size_t>> board;
    for (std::size_t i = 0, end = 0; i < 20000; ++i) {
        const std::size_t length =
            BounceBuffer::max_chunk - (random() % 16 == 0 ? random() % BounceBuffer::max_chunk : 0);
        const std::size_t start = BounceBuffer::place(end, length);
        end = start + length;
        ASSERT_LE(end, sizeof(BounceBuffer));
        for (const auto& [other_start, other_end] : board) {
            ASSERT_TRUE(end <= other_start || other_end <= start) << i;
        }
        board.emplace_back(start, end);
        if (board.size() == uct::shm::board_size) {
            board.pop_front();
        }
    }
}

TEST(BounceBuffer, HoldsNoChunkThatReachesBeyondIt)
{
    uct::shm::Chunk chunk{
        {}, 2, 0, Way::relay, sizeof(BounceBuffer) - 10, {{{0, 0, 4}, {0, 0, 6}}}};
    EXPECT_TRUE(BounceBuffer::holds(chunk));
    chunk.segments[1].length = 7;
    EXPECT_FALSE(BounceBuffer::holds(chunk));
    chunk.segments[1].length = UINT64_MAX;
    EXPECT_FALSE(BounceBuffer::holds(chunk));
    chunk.segments[1].length = 6;
    chunk.relay_offset = UINT64_MAX;
    EXPECT_FALSE(BounceBuffer::holds(chunk));
}

} // namespace
} // namespace weft::test
