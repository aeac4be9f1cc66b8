// Finds the fastest method for two processes to share a copy, by timing each on the real traffic.
//
// No fixed choice serves: it depends on the processor, on whether the two cores share a cache, and
// on where the bytes were last used, and the methods differ by up to ten times.
#pragma once

#include "ucs/base/bytes.h"

#include <array>
#include <chrono>

namespace weft::uct::shm {

enum class CopyMethod : std::uint8_t { bounce, bounce_past_caches, kernel };

class CopyTuner {
public:
    /// No more than this may be under way, so that a sample times only its own method.
    static constexpr std::size_t max_in_flight = 2 * mib;

    CopyMethod method() const { return method_; }

    /// Says that `bytes` more have been moved, in the time `taken`.
    void record(std::size_t bytes, std::chrono::nanoseconds taken);

private:
    struct Entry {
        float cost = 0;             ///< Nanoseconds a byte. 0 until it has been timed.
        unsigned samples_since = 0; ///< Since it was last timed.
    };

    void add_sample(float cost);
    float cost_of(CopyMethod method) const
    {
        return entries_[static_cast<std::size_t>(method)].cost;
    }
    CopyMethod best_method() const;
    CopyMethod next_method() const;

    CopyMethod method_ = CopyMethod::bounce;
    bool is_warm_ = false;
    std::size_t bytes_ = 0;
    std::chrono::nanoseconds taken_{};
    std::array<Entry, 3> entries_{};
};

} // namespace weft::uct::shm
