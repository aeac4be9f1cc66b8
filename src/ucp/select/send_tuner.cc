#include "ucp/select/send_tuner.h"

#include "ucs/os/hash.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft::ucp {
namespace {

/// Both copies of a working set, and the buffers at both ends, should stay in a core's own cache.
constexpr std::size_t max_cached = 400 * kib;

/// Beyond this, eager messages would wait for room in the pool, and many would come unexpected.
constexpr std::size_t max_tried = 1 * mib;

/// The unusual way must be faster by this factor in each timing, so that noise seldom chooses it.
constexpr float margin = 1.15F;
constexpr unsigned timings_of_trial = 4;

constexpr std::size_t min_window = 2 * mib;

/// What is known of a kind is forgotten once so much has been sent without it.
constexpr std::size_t max_absence = 128 * mib;

// In windows. A trial that fails spends two on the slower way.
constexpr unsigned first_pause = 3;
constexpr unsigned min_pause = 256;
constexpr unsigned max_pause = 2048;

/// A wrong guess that the bytes are the same costs only time.
std::uint64_t digest_of(Bytes bytes)
{
    const auto word_at = [&](std::size_t at) { return load<std::uint64_t>(bytes.data() + at); };
    return word_at(0) + 3 * word_at((bytes.size() - 8) / 2) + 7 * word_at(bytes.size() - 8) +
           bytes.size();
}

/// The kernel's copy of changed bytes takes each line from this core, and the program then takes it
/// back. Unchanged bytes stay in the reader's cache either way, but the pool doubles the room that
/// they take there, which is worth it only where a system call is much of the cost.
SendTuner::Fit fit_of(std::size_t length, std::size_t working_set, bool is_unchanged,
                      bool shares_core)
{
    const std::size_t room = is_unchanged && length > 32 * kib ? 128 * kib : max_cached;
    return working_set <= (shares_core ? room / 2 : room) ? SendTuner::Fit::within
           : working_set <= max_tried                     ? SendTuner::Fit::near
                                                          : SendTuner::Fit::beyond;
}

/// A whole number of the program's rounds, as far as its buffers show them.
std::size_t window_for(std::size_t working_set)
{
    return (min_window + working_set - 1) / working_set * working_set;
}

} // namespace

bool SendTuner::is_eager(Bytes payload, bool shares_core)
{
    const std::size_t length = payload.size();
    position_ += length;
    const Sent now{address_of(payload.data()), digest_of(payload), position_};
    const Sent last = std::exchange(sent_[index_by_address(payload.data(), sent_.size())], now);
    const bool is_repeat = last.address == now.address;
    const bool is_unchanged = is_repeat && last.digest == now.digest;
    const std::size_t working_set = position_ - (is_repeat ? last.position : last_repeat_);
    last_repeat_ = is_repeat ? position_ : last_repeat_;

    const Fit fit = fit_of(length, working_set, is_unchanged, shares_core);
    Traffic& traffic = traffic_[std::bit_width((length - 1) / min_class)][is_unchanged ? 1 : 0]
                               [static_cast<std::size_t>(fit)];
    // Where ranks take turns on a core, the scheduler sets the pace.
    if (traffic.state == Traffic::State::unused || fit == Fit::beyond || shares_core ||
        position_ > traffic.window_end + max_absence) {
        traffic = {};
        traffic.state = Traffic::State::settled;
        traffic.is_eager = traffic.is_usually_eager = fit == Fit::within;
        traffic.window_end = position_ + first_pause * min_window;
    } else if (position_ >= traffic.window_end) {
        end_window(traffic, working_set);
    }
    return traffic.is_eager != (traffic.timings % 2 != 0);
}

void SendTuner::end_window(Traffic& traffic, std::size_t working_set)
{
    const Clock::time_point now = now_();
    if (traffic.state == Traffic::State::timing) {
        const std::chrono::duration<float, std::nano> taken = now - traffic.start_time;
        judge(traffic, taken.count() / static_cast<float>(position_ - traffic.window_start));
    } else {
        traffic.state = Traffic::State::timing;
    }
    const unsigned windows = traffic.state == Traffic::State::settled ? traffic.pause : 1;
    traffic.start_time = now;
    traffic.window_start = position_;
    traffic.window_end = position_ + windows * window_for(working_set);
}

void SendTuner::judge(Traffic& traffic, float cost)
{
    if (traffic.timings % 2 == 0) {
        traffic.best_of_present =
            traffic.timings == 0 ? cost : std::min(traffic.best_of_present, cost);
    } else {
        traffic.worst_of_other =
            traffic.timings == 1 ? cost : std::max(traffic.worst_of_other, cost);
    }
    traffic.state = Traffic::State::adjusting;
    if (++traffic.timings == 1) {
        return;
    }
    const float gain = traffic.worst_of_other / traffic.best_of_present;
    const bool is_usual = traffic.is_eager == traffic.is_usually_eager;
    const bool is_other_better = (is_usual ? margin * gain : gain) < 1;
    if (is_other_better && is_usual && traffic.timings < timings_of_trial) {
        return;
    }
    traffic.state = Traffic::State::settled;
    traffic.timings = 0;
    traffic.is_eager = traffic.is_eager != is_other_better;
    traffic.gain = is_other_better ? 1 / gain : gain;
    traffic.pause = std::clamp(is_other_better ? 0 : 2 * traffic.pause, min_pause, max_pause);
}

std::vector<SendTuner::Finding> SendTuner::findings() const
{
    std::vector<Finding> found;
    for (std::size_t size_class = 0; size_class < traffic_.size(); ++size_class) {
        for (const bool is_unchanged : {false, true}) {
            for (const Fit fit : {Fit::within, Fit::near, Fit::beyond}) {
                const Traffic& traffic =
                    traffic_[size_class][is_unchanged ? 1 : 0][static_cast<std::size_t>(fit)];
                if (traffic.state != Traffic::State::unused) {
                    found.push_back({{min_class << size_class, is_unchanged, fit},
                                     traffic.is_eager,
                                     traffic.gain});
                }
            }
        }
    }
    return found;
}

} // namespace weft::ucp
