// The files that a benchmark's --json, --csv and --plot ask for.
#pragma once

#include "tools/report/sheet.h"

namespace weft::report {

/// An empty path asks for nothing. A failure throws std::runtime_error.
struct Outputs {
    std::string json;
    std::string csv;
    std::string plot;
    std::string label;

    bool wants_a_file() const { return !json.empty() || !csv.empty() || !plot.empty(); }
    /// For before the run, so that its time is not lost to a misspelt path.
    void check() const;
    void write(Sheet sheet) const;
};

} // namespace weft::report
