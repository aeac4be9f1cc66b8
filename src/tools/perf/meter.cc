#include "tools/perf/meter.h"

#include <cmath>
#include <numeric>

namespace weft::perf {

void Histogram::merge(const Histogram& other)
{
    std::transform(counts_.begin(), counts_.end(), other.counts_.begin(), counts_.begin(),
                   std::plus());
}

double Histogram::percentile(double rank) const
{
    const double total = std::accumulate(counts_.begin(), counts_.end(), 0.0);
    const double wanted = std::max(1.0, std::ceil(total * rank / 100));
    double seen = 0;
    for (std::size_t bucket = 0; bucket < counts_.size(); ++bucket) {
        seen += static_cast<double>(counts_[bucket]);
        if (seen >= wanted)
            return middle_of(bucket);
    }
    return 0;
}

double Histogram::middle_of(std::size_t bucket)
{
    const int shift = std::max(static_cast<int>(bucket >> precision) - 1, 0);
    const double width = std::ldexp(1, shift);
    return static_cast<double>(bucket - (shift << precision)) * width + (width - 1) / 2;
}

Meter::Meter(const Scale& scale, std::function<void(const Figures&)> on_second)
    : scale_(scale), on_second_(std::move(on_second))
{}

void Meter::start(Ticks now)
{
    start_ = reported_ = now_ = {now, 0};
    next_sample_ = scale_.stride;
    if (on_second_)
        next_report_ = now + static_cast<Ticks>(scale_.ticks_per_second);
}

void Meter::stop(Ticks now)
{
    now_.time = now;
}

void Meter::report()
{
    on_second_(figures());
    reported_ = now_;
    next_report_ = now_.time + static_cast<Ticks>(scale_.ticks_per_second);
}

Rates Meter::rates(const Mark& from, const Mark& to) const
{
    const double seconds = std::max<Ticks>(to.time - from.time, 1) / scale_.ticks_per_second;
    const double rate = (to.iterations - from.iterations) * scale_.messages / seconds;
    return {1e6 / rate, rate * scale_.message_size / (1 << 20), rate};
}

Figures Meter::figures() const
{
    const double sample_us = histogram_.percentile(scale_.rank) / scale_.ticks_per_second * 1e6;
    const Mark& previous = reported_.iterations < now_.iterations ? reported_ : start_;
    return {now_.iterations, sample_us / (scale_.stride * scale_.messages), rates(previous, now_),
            rates(start_, now_)};
}

Figures Meter::combine(std::span<const Meter> meters)
{
    Meter all = meters.front();
    if (meters.size() == 1)
        return all.figures();
    double latency_sum = all.figures().overall.latency_us;
    for (const Meter& meter : meters.subspan(1)) {
        all.histogram_.merge(meter.histogram_);
        all.start_.time = std::min(all.start_.time, meter.start_.time);
        all.now_.time = std::max(all.now_.time, meter.now_.time);
        all.now_.iterations += meter.now_.iterations;
        latency_sum += meter.figures().overall.latency_us;
    }
    Figures figures = all.figures();
    figures.iterations /= meters.size();
    figures.overall.latency_us = latency_sum / meters.size();
    figures.recent = figures.overall;
    return figures;
}

} // namespace weft::perf
