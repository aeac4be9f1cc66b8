#pragma once

#include "tools/bench/sweep.h"
#include "tools/report/progress.h"

namespace weft::bench {

/// Prints each row as it comes, with progress below it on a terminal.
class Report {
public:
    /// Prints the heading.
    explicit Report(const Options& options);

    void begin(const Point& point);
    void add(Measurement measurement);
    /// Writes the files that the options ask for.
    void save() const { options_.outputs.write(sheet_); }

private:
    void print(const report::Row& row) const;

    const Options& options_;
    report::Progress progress_;
    report::Sheet sheet_;
};

} // namespace weft::bench
