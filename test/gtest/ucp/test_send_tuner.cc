// The tuner, on a program whose pace each way is given.
#include "ucp/select/send_tuner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace weft::ucp {
namespace {

class TunedProgram : public testing::Test {
protected:
    /// Sends `rounds` times from each of so many buffers. Returns the share that went eagerly.
    double run(std::size_t rounds, std::size_t buffers, std::size_t length, bool is_unchanged)
    {
        memory_.resize(std::max(memory_.size(), buffers * length));
        std::size_t eager = 0;
        for (std::size_t round = 0; round < rounds; ++round) {
            const double noise = 1 + jitter * std::uniform_real_distribution<>()(random_);
            for (std::size_t i = 0; i < buffers; ++i) {
                if (!is_unchanged) {
                    store(&memory_[i * length], ++stamp_);
                }
                const bool is_eager = tuner.is_eager({&memory_[i * length], length}, shares_core);
                const double cost = (is_eager ? eager_cost : 1) * noise;
                time += std::chrono::nanoseconds(std::lround(cost * static_cast<double>(length)));
                eager += is_eager ? 1 : 0;
            }
        }
        return static_cast<double>(eager) / static_cast<double>(rounds * buffers);
    }

    static inline Clock::time_point time;
    SendTuner tuner{[] { return time; }};
    double eager_cost = 1; ///< Over that of a rendezvous.
    double jitter = 0;
    bool shares_core = false;

private:
    ByteVector memory_;
    std::uint64_t stamp_ = 0;
    std::mt19937 random_{1};
};

TEST_F(TunedProgram, BeginsEagerlyOnlyWhileTheTrafficFitsTheCache)
{
    EXPECT_EQ(run(4, 3, 128 * kib, false), 1);
    run(1, 32, 64 * kib, false);
    EXPECT_EQ(run(1, 32, 64 * kib, false), 0);
}

TEST_F(TunedProgram, LeavesLongUnchangedBytesToTheKernel)
{
    run(2, 6, 128 * kib, true);
    EXPECT_EQ(run(2, 6, 128 * kib, true), 0);
}

TEST_F(TunedProgram, CountsOnLessCacheWhereRanksShareACore)
{
    shares_core = true;
    run(1, 3, 128 * kib, false);
    eager_cost = 0.5;
    EXPECT_EQ(run(200, 3, 128 * kib, false), 0);
}

TEST_F(TunedProgram, SoonTakesTheUnusualWayIfThatIsFaster)
{
    eager_cost = 0.7;
    run(32, 15, 64 * kib, false);
    EXPECT_GT(run(3000, 15, 64 * kib, false), 0.98);
    const std::vector<SendTuner::Finding> findings = tuner.findings();
    const SendTuner::Finding& finding = findings.back();
    EXPECT_EQ(finding.kind.fit, SendTuner::Fit::near);
    EXPECT_TRUE(finding.is_eager);
    EXPECT_NEAR(finding.gain, 1 / 0.7, 0.05);
}

TEST_F(TunedProgram, NeverTriesThePoolForMoreThanItHolds)
{
    eager_cost = 0.5;
    run(1, 32, 64 * kib, false);
    EXPECT_EQ(run(100, 32, 64 * kib, false), 0);
}

TEST_F(TunedProgram, LeavesTheUsualEagerWayToo)
{
    eager_cost = 1.5;
    run(100, 4, 64 * kib, false);
    EXPECT_LT(run(4000, 4, 64 * kib, false), 0.02);
}

TEST_F(TunedProgram, ComesBackWhenTheCostsChange)
{
    eager_cost = 0.7;
    run(100, 15, 64 * kib, false);
    eager_cost = 1.1;
    run(1000, 15, 64 * kib, false);
    EXPECT_LT(run(3000, 15, 64 * kib, false), 0.02);
}

TEST_F(TunedProgram, SpendsLittleOnASlowerWayHoweverUnevenItsPace)
{
    eager_cost = 1.3;
    jitter = 0.6;
    EXPECT_LT(run(20000, 15, 64 * kib, false), 0.01);
}

} // namespace
} // namespace weft::ucp
