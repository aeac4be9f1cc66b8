#include "ucs/threads/spare_cores.h"

#include <algorithm>
#include <cmath>

namespace weft {
namespace {

/// Idle time is counted in ticks of 10 ms, so less than this may be none.
constexpr double least_idle_cores = 0.5;

double idle_cores_between(const CpuUsage& before, const CpuUsage& now, double seconds)
{
    double idle = (now.idle_seconds - before.idle_seconds) / seconds;
    for (std::size_t i = 0; i < now.quotas.size(); ++i) {
        const double used = now.quotas[i].used_seconds - before.quotas[i].used_seconds;
        idle = std::min(idle, now.quotas[i].cores - used / seconds);
    }
    return idle;
}

} // namespace

void SpareCores::update(CpuUsage usage, double own_seconds)
{
    double spare = 0;
    if (!last_ || last_->cores != usage.cores || last_->quotas.size() != usage.quotas.size()) {
        // With nothing to compare, all that is running is taken to run on these cores.
        spare = std::ceil((static_cast<double>(usage.allowed()) - usage.runnable) / 2);
    } else {
        const double seconds = std::chrono::duration<double>(usage.time - last_->time).count();
        const double own = (own_seconds - own_seconds_) / seconds;
        const double idle = idle_cores_between(*last_, usage, seconds);
        spare = idle >= least_idle_cores ? std::round(own + idle / 2)
                                         : std::min<double>(count_, std::ceil(own)) - 1;
    }
    last_ = std::move(usage);
    own_seconds_ = own_seconds;
    count_ = static_cast<unsigned>(std::clamp<double>(spare, 0, ceiling()));
}

} // namespace weft
