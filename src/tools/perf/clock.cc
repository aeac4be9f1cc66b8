#include "tools/perf/clock.h"

#include <thread>

namespace weft::perf {
namespace {

struct Instant {
    Ticks ticks;
    std::chrono::steady_clock::time_point time;
};

/// Reads both clocks. Of several tries the quickest counts, since nothing interrupted it.
Instant read_both()
{
    Instant best{};
    Ticks quickest = UINT64_MAX;
    for (int i = 0; i < 16; ++i) {
        const Instant instant{read_ticks(), std::chrono::steady_clock::now()};
        if (const Ticks took = read_ticks() - instant.ticks; took < quickest) {
            quickest = took;
            best = instant;
        }
    }
    return best;
}

double calibrate()
{
    const Instant start = read_both();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const Instant end = read_both();
    return static_cast<double>(end.ticks - start.ticks) /
           std::chrono::duration<double>(end.time - start.time).count();
}

} // namespace

double ticks_per_second()
{
    static const double rate = calibrate();
    return rate;
}

} // namespace weft::perf
