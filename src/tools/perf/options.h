// What a command line asks for: how the ends meet, which tests run, and how results look.
#pragma once

#include "tools/perf/params.h"
#include "tools/report/outputs.h"

#include <chrono>

namespace weft::perf {

struct Sweep {
    std::size_t min;
    std::size_t max;
    double factor;

    /// From min up by the factor, and always ending with max.
    std::vector<std::size_t> sizes() const;
};

struct Options {
    /// Throws on bad input.
    explicit Options(const std::vector<std::string>& words);

    std::string host;
    bool pair = false;
    bool loopback = false;
    std::uint16_t port = 13337;
    bool ipv6 = false;
    std::vector<int> cpus;
    std::chrono::duration<double> timeout{60};

    Params params;
    std::vector<std::string> batch_files;
    std::optional<Sweep> sweep;

    bool final_only = false;
    bool csv = false;
    bool thousands = false;
    bool show_paths = false;
    double percentile = 50;
    report::Outputs outputs;
    bool help = false;

private:
    void set(const Argument& argument);
    void set_host(const std::string& name);
};

/// One row of results to be.
struct Job {
    std::vector<std::string> names; ///< One from each batch file.
    Params params;
};

/// Expands batch files and the sweep, and checks every job before any runs.
std::vector<Job> plan_jobs(const Options& options);

} // namespace weft::perf
