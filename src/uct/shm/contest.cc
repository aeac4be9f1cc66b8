#include "uct/shm/contest.h"

#include <algorithm>
#include <utility>

namespace weft::uct::shm {
namespace {

constexpr std::size_t lap_bytes = 2 * CopyTuner::max_in_flight;

/// A loser is timed again so seldom that this costs a few percent of the time, but within these
/// bounds.
constexpr float laps_out_for_double_cost = 120;
constexpr float min_laps_out = 32;
constexpr float max_laps_out = 512;

} // namespace

/// After a change of way, one lap goes untimed while the board and the caches change over,
/// unless it is hopeless.
void CopyTuner::record(std::size_t bytes, std::chrono::nanoseconds taken)
{
    bytes_ += bytes;
    taken_ += taken;
    if (bytes_ < lap_bytes) {
        return;
    }
    const float cost = static_cast<float>(taken_.count() + 1) / static_cast<float>(bytes_);
    const bool counts = is_warm_ || (way_ != best_way() && cost > 2 * cost_of(best_way()));
    if (counts) {
        end_lap(cost);
    }
    const Way next = counts ? next_way() : way_;
    is_warm_ = std::exchange(way_, next) == next;
    bytes_ = 0;
    taken_ = {};
}

/// An interruption can only lengthen a lap, so a rise is believed slowly.
void CopyTuner::end_lap(float cost)
{
    Entry& runner = entries_[static_cast<std::size_t>(way_)];
    const bool is_fresh = runner.cost != 0 && runner.laps_out == 0;
    runner.cost = is_fresh ? (2 * runner.cost + std::min(cost, 2 * runner.cost)) / 3 : cost;
    for (Entry& entry : entries_) {
        entry.laps_out = &entry == &runner ? 0 : entry.laps_out + 1;
    }
}

/// One that has not been timed comes first.
Way CopyTuner::best_way() const
{
    const auto is_cheaper = [](const Entry& one, const Entry& other) {
        return one.cost < other.cost;
    };
    return static_cast<Way>(std::min_element(entries_.begin(), entries_.end(), is_cheaper) -
                            entries_.begin());
}

Way CopyTuner::next_way() const
{
    const float least = cost_of(best_way());
    const auto* due = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
        return least != 0 && static_cast<float>(entry.laps_out) >=
                                 std::clamp((entry.cost / least - 1) * laps_out_for_double_cost,
                                            min_laps_out, max_laps_out);
    });
    return due != entries_.end() ? static_cast<Way>(due - entries_.begin()) : best_way();
}

} // namespace weft::uct::shm
