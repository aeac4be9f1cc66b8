// Turns the times of iterations into the figures of a row.
#pragma once

#include "tools/perf/clock.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <span>
#include <vector>

namespace weft::perf {

/// Counts durations of any length to within half a percent, in constant time and space.
class Histogram {
public:
    void add(Ticks duration)
    {
        const int shift = std::max(static_cast<int>(std::bit_width(duration)) - precision - 1, 0);
        ++counts_[(shift << precision) + (duration >> shift)];
    }

    void merge(const Histogram& other);
    /// The duration that `rank` percent of those added did not exceed, or 0 if none was added.
    double percentile(double rank) const;

private:
    static constexpr int precision = 7; ///< Bits kept below the leading one.

    static double middle_of(std::size_t bucket);

    std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>((65 - precision) << precision);
};

struct Rates {
    double latency_us;
    double megabytes_per_second; ///< Of 2^20 bytes.
    double messages_per_second;
};

struct Figures {
    std::uint64_t iterations;
    double percentile_us;
    Rates recent; ///< Since the previous row.
    Rates overall;
};

/// What an iteration amounts to, and how it is sampled.
struct Scale {
    double ticks_per_second;
    std::size_t message_size;
    unsigned messages; ///< In one iteration: two for a round trip.
    unsigned stride;   ///< Iterations between readings of the clock.
    double rank;       ///< Of the percentile.
};

/// Times the iterations of one thread.
class Meter {
public:
    /// `on_second`, unless empty, gets the figures so far about once a second.
    Meter(const Scale& scale, std::function<void(const Figures&)> on_second);

    void start(Ticks now);
    void stop(Ticks now);

    /// Notes that an iteration has ended. Only every stride-th call asks `clock` for the time.
    template <class Clock>
    void count(const Clock& clock)
    {
        if (++now_.iterations < next_sample_)
            return;
        const Ticks now = clock();
        histogram_.add(now - now_.time);
        now_.time = now;
        next_sample_ += scale_.stride;
        if (now >= next_report_) [[unlikely]]
            report();
    }

    Figures figures() const;
    /// The figures of threads that ran side by side: their mean latency, and their joint rate
    /// from the first start to the last stop.
    static Figures combine(std::span<const Meter> meters);

private:
    struct Mark {
        Ticks time = 0;
        std::uint64_t iterations = 0;
    };

    void report();
    Rates rates(const Mark& from, const Mark& to) const;

    Scale scale_;
    std::function<void(const Figures&)> on_second_;
    Histogram histogram_;
    Mark start_;
    Mark reported_;
    alignas(64) Mark now_; // Threads' meters lie side by side.
    std::uint64_t next_sample_ = 0;
    Ticks next_report_ = UINT64_MAX;
};

} // namespace weft::perf
