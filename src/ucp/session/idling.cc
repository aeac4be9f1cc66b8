#include "ucp/session/idling.h"

#include "ucs/os/mapping.h"

#include <sched.h>

#include <algorithm>

namespace weft::ucp {
namespace {

constexpr unsigned calls_per_look_when_shared = 4;
constexpr unsigned looks_to_forget = 1024;

/// A peer with no message from here may still have work, so it too gets the core, after some
/// microseconds. Sooner would break the step of two ranks that are both running on other cores.
constexpr unsigned calls_per_yield = 512;

/// Faulting in again all that a pool keeps takes about 2% of this.
constexpr std::chrono::milliseconds trim_period{100};

} // namespace

void Idling::look(std::span<uct::Transport* const> transports, BlockPool& blocks)
{
    uct::CoreUse use = uct::CoreUse::own;
    for (uct::Transport* transport : transports) {
        use = std::max(use, transport->idle());
    }
    shared_for_ = use != uct::CoreUse::own ? looks_to_forget : std::max(shared_for_, 1U) - 1;
    look_mask_ = (use != uct::CoreUse::own ? calls_per_look_when_shared : calls_per_look) - 1;
    if (use == uct::CoreUse::wanted ||
        (use == uct::CoreUse::shared && empty_calls_ % calls_per_yield == 0)) {
        sched_yield();
    }
    if (empty_calls_ % calls_per_look == 0 && blocks.may_keep_long_blocks() &&
        clock_.has_ticked() && Clock::now() >= next_trim_) {
        next_trim_ = Clock::now() + trim_period;
        blocks.trim(discard_pages);
    }
}

} // namespace weft::ucp
