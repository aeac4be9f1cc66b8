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

std::string title_of(const Options& options)
{
    const bool reads = options.op == agent::Op::read;
    return std::string(reads ? "READ " : "WRITE ") + name_of(options.initiator_kind) +
           (reads ? " from " : " to ") + name_of(options.target_kind) +
           (options.direct ? " with O_DIRECT" : "") +
           "; threads: " + std::to_string(options.threads) +
           "; pipeline depth: " + std::to_string(options.pipeline_depth) +
           (options.check ? "; checking consistency, which lowers the bandwidth" : "");
}

std::string decimal(double value, int decimals)
{
    char text[64];
    std::snprintf(text, sizeof text, "%.*f", decimals, value);
    return text;
}

report::Row row_of(Measurement measurement)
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
    report::Row row;
    for (const Column& column : columns)
        row.push_back(decimal(values[&column - columns], column.decimals));
    return row;
}

} // namespace

Report::Report(const Options& options) : options_(options), progress_(options.points.size())
{
    sheet_.title = title_of(options);
    for (const Column& column : columns)
        sheet_.columns.emplace_back(column.name);
    if (!options.csv)
        std::puts(sheet_.title.c_str());
    print(sheet_.columns);
}

void Report::begin(const Point& point)
{
    progress_.show(static_cast<double>(sheet_.rows.size()),
                   std::to_string(point.batch_size) + " x " + std::to_string(point.block_size) +
                       " bytes");
}

void Report::add(Measurement measurement)
{
    progress_.clear();
    print(sheet_.rows.emplace_back(row_of(std::move(measurement))));
}

void Report::print(const report::Row& row) const
{
    const char separator = options_.csv ? ',' : ' ';
    for (const std::string& cell : row)
        std::printf("%*s%c", options_.csv ? 0 : 10, cell.c_str(),
                    &cell == &row.back() ? '\n' : separator);
    std::fflush(stdout);
}

} // namespace weft::bench
