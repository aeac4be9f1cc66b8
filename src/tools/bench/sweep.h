// The timed loops.
#pragma once

#include "tools/bench/buffer.h"
#include "tools/bench/target.h"

namespace weft::bench {

/// Times are in seconds.
struct Measurement {
    Point point;
    double elapsed = 0;                 ///< From the first post to the last completion.
    double preparing = 0;               ///< The mean for one transfer and its two lists.
    double posting = 0;                 ///< The mean.
    std::vector<double> latencies = {}; ///< Of each transfer, from its post to its completion.
};

class Sweep {
public:
    Sweep(agent::Agent& agent, const Target& target, const Options& options);

    Measurement measure(Point point);

private:
    class Slot;
    class Runner;

    agent::Agent& agent_;
    const Target& target_;
    const Options& options_;
    std::vector<Buffer> buffers_; ///< One for each slot.
};

} // namespace weft::bench
