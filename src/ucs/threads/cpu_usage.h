// What the kernel tells of the processors that this process may use.
#pragma once

#include "ucs/os/clock.h"

#include <sched.h>

#include <string>
#include <vector>

namespace weft {

/// The main thread's, since that is what a launcher binds. Empty if it cannot be read.
cpu_set_t affinity_of_process();

/// A control group's limit, and what all its processes have used since it was made.
struct CpuQuota {
    double cores;
    double used_seconds;
};

struct CpuUsage {
    Clock::time_point time;
    unsigned cores = 0;      ///< In the affinity mask.
    double idle_seconds = 0; ///< Of those, since the machine started.
    unsigned runnable = 0;   ///< Threads of the whole machine, at this moment.
    std::vector<CpuQuota> quotas = {};

    /// What cannot be read counts as busy. `root` is put before each path.
    static CpuUsage read(const cpu_set_t& mask, const std::string& root = {});

    /// How many threads can run at once.
    unsigned allowed() const;
};

} // namespace weft
