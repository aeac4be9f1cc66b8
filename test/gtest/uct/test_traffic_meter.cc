// When a TCP link has earned streams. Two cores never give `auto` the threads to open them.
#include "uct/tcp/traffic_meter.h"

#include <gtest/gtest.h>

#include <thread>

namespace weft::test {
namespace {

using uct::tcp::TrafficMeter;

TEST(TrafficMeter, WantsEightMebibytesUnderAuto)
{
    EXPECT_FALSE(TrafficMeter().has_earned(8 * mib - 1, number_auto));
    EXPECT_TRUE(TrafficMeter().has_earned(8 * mib, number_auto));
}

TEST(TrafficMeter, ForgetsATrickle)
{
    TrafficMeter meter;
    EXPECT_FALSE(meter.has_earned(4 * mib, number_auto));
    std::this_thread::sleep_for(std::chrono::milliseconds(110));
    EXPECT_FALSE(meter.has_earned(4 * mib, number_auto));
    EXPECT_FALSE(meter.has_earned(4 * mib, number_auto));
}

TEST(TrafficMeter, WantsLittleForANumberAndNeverEnoughForNone)
{
    TrafficMeter meter;
    EXPECT_FALSE(meter.has_earned(32 * kib, 3));
    EXPECT_TRUE(meter.has_earned(32 * kib, 3));
    EXPECT_FALSE(TrafficMeter().has_earned(64 * mib, 0));
}

} // namespace
} // namespace weft::test
