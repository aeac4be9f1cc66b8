#include "uct/shm/copy_tuner.h"

#include <algorithm>
#include <utility>

namespace weft::uct::shm {
namespace {

constexpr std::size_t sample_bytes = 2 * CopyTuner::max_in_flight;

/// A slower method is timed again after a pause, in samples, that grows with its cost. So these
/// retries take a few percent of the time.
constexpr float pause_for_double_cost = 120;
constexpr float min_pause = 32;
constexpr float max_pause = 512;

} // namespace

/// The first sample after a change of method is dropped, since the queue and the caches are still
/// changing over. It counts only if it is over twice as slow as the best method.
void CopyTuner::record(std::size_t bytes, std::chrono::nanoseconds taken)
{
    bytes_ += bytes;
    taken_ += taken;
    if (bytes_ < sample_bytes) {
        return;
    }
    const float cost = static_cast<float>(taken_.count() + 1) / static_cast<float>(bytes_);
    const bool counts = is_warm_ || (method_ != best_method() && cost > 2 * cost_of(best_method()));
    if (counts) {
        add_sample(cost);
    }
    const CopyMethod next = counts ? next_method() : method_;
    is_warm_ = std::exchange(method_, next) == next;
    bytes_ = 0;
    taken_ = {};
}

/// An interruption can only lengthen a sample, so a rise is believed slowly.
void CopyTuner::add_sample(float cost)
{
    Entry& timed = entries_[static_cast<std::size_t>(method_)];
    const bool is_fresh = timed.cost != 0 && timed.samples_since == 0;
    timed.cost = is_fresh ? (2 * timed.cost + std::min(cost, 2 * timed.cost)) / 3 : cost;
    for (Entry& entry : entries_) {
        entry.samples_since = &entry == &timed ? 0 : entry.samples_since + 1;
    }
}

/// A method that has not been timed costs 0, and so is tried first.
CopyMethod CopyTuner::best_method() const
{
    return static_cast<CopyMethod>(std::ranges::min_element(entries_, {}, &Entry::cost) -
                                   entries_.begin());
}

CopyMethod CopyTuner::next_method() const
{
    const float least = cost_of(best_method());
    const auto* due = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
        return least != 0 && static_cast<float>(entry.samples_since) >=
                                 std::clamp((entry.cost / least - 1) * pause_for_double_cost,
                                            min_pause, max_pause);
    });
    return due != entries_.end() ? static_cast<CopyMethod>(due - entries_.begin()) : best_method();
}

} // namespace weft::uct::shm
