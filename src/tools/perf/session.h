// What each end does once the two have met.
#pragma once

#include "tools/perf/control.h"
#include "tools/perf/options.h"

namespace weft::perf {

/// Runs each job with the server, and prints the results.
void run_client(Control& control, const Options& options, const std::vector<Job>& jobs);

/// Runs what the client asks for until it has finished. With `announce` it describes each test.
void run_server(Control& control, const Options& options, bool announce);

} // namespace weft::perf
