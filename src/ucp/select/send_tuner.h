// Chooses between the two ways to send a long message within a host: two copies through the send
// pool, or one by the kernel.
//
// Sends are sorted into kinds by their length, by whether their bytes have changed, and by how much
// else is sent, to any peer, before the same buffer comes round again. Each kind begins with the
// way that usually suits it, and now and then tries the other. What is timed is the program's own
// pace, since much of a way's cost falls on the receiver, and on code that finds its data gone from
// the cache. A program whose pace the choice does not affect keeps to the usual ways.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/os/clock.h"

#include <array>
#include <vector>

namespace weft::ucp {

class SendTuner {
public:
    static constexpr std::size_t max_length = 256 * kib;

    /// How all that is sent between two uses of a buffer compares with the room in the cache.
    enum class Fit : std::uint8_t { within, near, beyond };

    struct Kind {
        std::size_t max_length;
        bool is_unchanged;
        Fit fit;
    };

    struct Finding {
        Kind kind;
        bool is_eager;
        float gain; ///< The program's pace that way over its pace the other. 0 before any trial.
    };

    explicit SendTuner(Clock::time_point (*now)() = Clock::now) : now_(now) {}

    /// For a payload of 8 to max_length bytes. `shares_core`: another rank uses this core's cache.
    bool is_eager(Bytes payload, bool shares_core);

    /// For each kind that has been sent.
    std::vector<Finding> findings() const;

private:
    static constexpr std::size_t min_class = 16 * kib;
    static constexpr std::size_t class_count = 5;

    static_assert(min_class << (class_count - 1) == max_length);

    /// The last send from some address.
    struct Sent {
        std::uint64_t address;
        std::uint64_t digest;
        std::uint64_t position; ///< In all the bytes that have been sent.
    };

    /// A trial times the present way, and then twice each in turn, unless it can tell sooner. Each
    /// change of way is followed by a window that is not timed, while the caches adjust.
    struct Traffic {
        enum class State : std::uint8_t { unused, settled, adjusting, timing };

        State state = State::unused;
        bool is_usually_eager = false;
        bool is_eager = false;
        unsigned timings = 0; ///< Of this trial. While it is odd, the other way is in use.
        unsigned pause = 0;   ///< In windows.
        std::uint64_t window_start = 0;
        std::uint64_t window_end = 0;
        Clock::time_point start_time;
        float best_of_present = 0; ///< These two in nanoseconds a byte.
        float worst_of_other = 0;
        float gain = 0;
    };

    void end_window(Traffic& traffic, std::size_t working_set);
    static void judge(Traffic& traffic, float cost);

    Clock::time_point (*now_)();
    std::uint64_t position_ = 0;
    std::uint64_t last_repeat_ = 0; ///< The position when an address was last seen again.
    std::array<Sent, 512> sent_{};
    std::array<std::array<std::array<Traffic, 3>, 2>, class_count> traffic_{}; ///< By Kind.
};

} // namespace weft::ucp
