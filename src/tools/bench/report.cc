#include "tools/bench/report.h"

#include <algorithm>
#include <cstdio>
#include <numeric>

namespace weft::bench {
namespace {

constexpr double microsecond = 1e-6;

struct Column {
    const char* name;
    int decimals;
};

constexpr Column columns[] = {{"block_size", 0}, {"batch_size", 0}, {"transfers", 0}, {"GB/s", 4},
                              {"prep_us", 1},    {"post_us", 1},    {"mean_us", 1},   {"p50_us", 1},
                              {"p90_us", 1},     {"p99_us", 1},     {"max_us", 1}};

/// The least sample that `percent` of them do not exceed.
double percentile(const std::vector<double>& sorted, std::size_t percent)
{
    return sorted[(sorted.size() * percent + 99) / 100 - 1];
}

const char* name_of(agent::Kind kind)
{
    constexpr const char* names[] = {"DRAM", "VRAM", "FILE", "BLK", "OBJ"};
    return names[static_cast<int>(kind)];
}

int width(const Options& options)
{
    return options.csv ? 0 : 10;
}

char separator_after(const Column& column, const Options& options)
{
    return &column == std::end(columns) - 1 ? '\n' : options.csv ? ',' : ' ';
}

} // namespace

void print_heading(const Options& options)
{
    const bool reads = options.op == agent::Op::read;
    if (!options.csv)
        std::printf("%s %s %s %s%s; threads: %zu; pipeline depth: %zu%s\n",
                    reads ? "READ" : "WRITE", name_of(options.initiator_kind),
                    reads ? "from" : "to", name_of(options.target_kind),
                    options.direct ? " with O_DIRECT" : "", options.threads, options.pipeline_depth,
                    options.check ? "; checking consistency, which lowers the bandwidth" : "");
    for (const Column& column : columns)
        std::printf("%*s%c", width(options), column.name, separator_after(column, options));
}

void print_row(const Options& options, Measurement measurement)
{
    std::vector<double>& samples = measurement.latencies;
    std::sort(samples.begin(), samples.end());
    const auto count = static_cast<double>(samples.size());
    const Point& point = measurement.point;
    const double values[std::size(columns)] = {
        static_cast<double>(point.block_size),
        static_cast<double>(point.batch_size),
        count,
        count * point.bytes() / measurement.elapsed / 1e9,
        measurement.preparing / microsecond,
        measurement.posting / microsecond,
        std::accumulate(samples.begin(), samples.end(), 0.0) / count / microsecond,
        percentile(samples, 50) / microsecond,
        percentile(samples, 90) / microsecond,
        percentile(samples, 99) / microsecond,
        samples.back() / microsecond};
    for (const Column& column : columns)
        std::printf("%*.*f%c", width(options), column.decimals, values[&column - columns],
                    separator_after(column, options));
    std::fflush(stdout);
}

} // namespace weft::bench
