// Prints results, in the columns that scripts written for OpenUCX's tool expect.
#pragma once

#include "tools/perf/meter.h"
#include "tools/perf/options.h"

#include <cstdio>
#include <memory>

namespace weft::perf {

struct Result {
    Figures figures;
    std::string paths; ///< The protocols and transports that carried the data.
};

/// One form of output. For each job it gets begin(), any number of interim(), then finish().
class Report {
public:
    virtual ~Report() = default;

    virtual void begin(const Job& job) = 0;
    /// Threads may call this at the same time.
    virtual void interim(const Job& job, unsigned thread, const Figures& figures) = 0;
    virtual void finish(const Job& job, const Result& result) = 0;
};

std::unique_ptr<Report> make_report(const Options& options, std::FILE* out);
/// That report on stdout, with progress on a terminal, and the files that the options ask for.
std::unique_ptr<Report> make_recording(const Options& options, std::size_t jobs);

/// Prints the box that describes a test.
void describe(const Params& params, std::FILE* out);

} // namespace weft::perf
