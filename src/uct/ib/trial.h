// Finds the paths to a peer by sending over them. A port that is up proves nothing.
#pragma once

#include "uct/ib/context.h"

namespace weft::uct::ib {

/// Its Result::paths points to Paths.
std::unique_ptr<PathProbe> start_trial(IbContext& context, const Fd& socket, bool is_caller,
                                       PathProbe::Done done);

} // namespace weft::uct::ib
