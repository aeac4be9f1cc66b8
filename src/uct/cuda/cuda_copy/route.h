// Whether a list of copies is best done by the gather kernel, or by the driver one at a time.
#pragma once

#include "uct/api/device.h"

#include <chrono>
#include <optional>

namespace weft::uct::cuda {

/// Within a GPU a copy of this much takes at most 20 µs by way of the host, and 8 or 143 directly.
constexpr std::size_t max_bounce_length = 64 * kib;

struct Route {
    /// Every copy within a GPU needs SMs. The others can be left to the copy engines.
    bool needs_sms() const { return max_gathered != 0 || (is_within_gpu && !bounces); }

    bool is_within_gpu = false;
    bool is_managed = false;      ///< A kernel would move its pages, where the driver would not.
    bool bounces = false;         ///< It is one copy, and faster as two through the host.
    std::size_t max_gathered = 0; ///< The kernel does the copies up to this length.
    bool has_ticket = false;      ///< The kernel does them all, unless it is recalled first.
    bool is_batch = false;        ///< The kernel cannot run, so the driver gets them in one call.
};

/// What the queue has under way.
struct Backlog {
    bool is_empty;
    std::size_t separate_copies; ///< On the copy engines.
};

/// The first copy tells where the list's ends are. A wrong guess costs only time.
Route route_for(std::span<const Copy> copies, const Backlog& backlog);

/// A bounce is two copies across the bus, and so is the slower way while the application keeps the
/// bus or the copy engines busy. This follows the times of the copies that could take either way.
class BounceTuner {
public:
    using Clock = std::chrono::steady_clock;

    bool prefers_direct() const { return slow_bounce_ && Clock::now() < retry_at_; }
    /// `time` is how long the copy was seen to be unfinished, so a late poll does not count.
    void note(bool has_bounced, Clock::duration time);

private:
    std::optional<Clock::duration> slow_bounce_;
    Clock::time_point retry_at_;
};

} // namespace weft::uct::cuda
