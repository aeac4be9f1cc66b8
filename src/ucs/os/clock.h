#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace weft {

using Clock = std::chrono::steady_clock;

/// Notices the kernel's scheduling tick, every 1 to 10 ms, at the cost of a few loads.
class CoarseClock {
public:
    /// Whether there has been a tick since the previous call.
    bool has_ticked()
    {
        timespec now; // NOLINT: it cannot fail
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        const std::int64_t nanoseconds = now.tv_sec * 1'000'000'000 + now.tv_nsec;
        if (nanoseconds == last_) [[likely]] {
            return false;
        }
        last_ = nanoseconds;
        return true;
    }

private:
    std::int64_t last_ = 0;
};

} // namespace weft
