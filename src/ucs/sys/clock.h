#pragma once

#include <ctime>
#include <utility>

namespace weft {

/// Notices the kernel's scheduling tick, every 1 to 10 ms, at the cost of a few loads.
class CoarseClock {
public:
    /// Whether there has been a tick since the previous call.
    bool has_ticked()
    {
        timespec now{};
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        return std::exchange(last_, now.tv_nsec) != now.tv_nsec;
    }

private:
    long last_ = 0;
};

} // namespace weft
