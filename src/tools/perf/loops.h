// The measuring loops.
#pragma once

#include "tools/perf/driver.h"
#include "tools/perf/meter.h"

namespace weft::perf {

/// How the iterations of a test are to be counted.
Scale scale_of(const Params& params, Role role, double rank);

/// Runs this end's part of the iterations from `first` up to `end`, and then meets the peer.
void run_loop(Lane& lane, Driver& driver, Meter& meter, Seq first, Seq end);

} // namespace weft::perf
