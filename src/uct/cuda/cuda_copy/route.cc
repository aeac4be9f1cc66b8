#include "uct/cuda/cuda_copy/route.h"

#include "uct/cuda/base/pointer.h"
#include "uct/cuda/cuda_ipc/sharing.h"

namespace weft::uct::cuda {
namespace {

/// When the gather kernel is faster. On an H200 a whole list costs 9 µs and 2 ns an entry, where
/// separate copies cost 3 µs each.
struct KernelRule {
    std::size_t min_count;
    std::size_t max_length; ///< Longer copies are started separately even so.
};

/// Within a GPU, separate copies need SMs too. They catch up at 16 MiB each.
constexpr KernelRule within_gpu{2, 16 * mib};

/// With the host, the kernel must save what a turn on the compute engine may cost: see copies.cc.
constexpr KernelRule with_host{48, mib};

/// Between GPUs it must save a wait for SMs too. NVLink moves this much while a call is made.
constexpr KernelRule between_gpus{48, 512 * kib};

const KernelRule& rule_for(const Extent& from, const Extent& to)
{
    if (from.is_host() || to.is_host()) {
        return with_host;
    }
    const bool is_one_gpu = from.ordinal == to.ordinal && !is_imported_from_other_gpu(from.base) &&
                            !is_imported_from_other_gpu(to.base);
    return is_one_gpu ? within_gpu : between_gpus;
}

} // namespace

/// Beside another process's long kernel each separate copy waits about 1 ms for a turn, and so does
/// a whole list. So the separate copies that are unfinished count as this list's.
Route route_for(std::span<const Copy> copies, const Backlog& backlog)
{
    if (copies.empty()) {
        return {};
    }
    const Copy& first = copies.front();
    const Extent from = extent_at(first.from);
    const Extent to = extent_at(first.to);
    const KernelRule& rule = rule_for(from, to);
    Route route{&rule == &within_gpu, from.kind == Kind::managed || to.kind == Kind::managed};
    // Bouncing gains latency and costs throughput, so a busy queue does not do it.
    route.bounces = route.is_within_gpu && backlog.is_empty && copies.size() == 1 &&
                    first.length >= 2 && first.length <= max_bounce_length;
    std::size_t count = route.is_within_gpu ? 0 : backlog.separate_copies;
    for (const Copy& copy : copies) {
        if (copy.length <= rule.max_length && ++count >= rule.min_count) {
            route.max_gathered = rule.max_length;
            break;
        }
    }
    return route;
}

void BounceTuner::note(bool has_bounced, Clock::duration time)
{
    using namespace std::chrono_literals;
    constexpr auto slow = 1ms;
    constexpr auto calm = 300us; // Two changes of the GPU's turn.
    if (has_bounced && time > slow) {
        slow_bounce_ = time;
        retry_at_ = Clock::now() + 1s;
    } else if (has_bounced || time < calm || (slow_bounce_ && time > *slow_bounce_)) {
        slow_bounce_.reset();
    }
}

} // namespace weft::uct::cuda
