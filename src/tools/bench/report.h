#pragma once

#include "tools/bench/sweep.h"

namespace weft::bench {

void print_heading(const Options& options);
void print_row(const Options& options, Measurement measurement);

} // namespace weft::bench
