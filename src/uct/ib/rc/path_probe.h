// Finds the paths to a peer by sending over them. A port that is up proves nothing.
#pragma once

#include "uct/ib/common/context.h"

namespace weft::uct::ib {

/// The probe's Result::paths points to Paths, one for each rail.
std::unique_ptr<PathProbe> start_path_probe(IbContext& context, const Fd& socket, bool is_caller,
                                            PathProbe::Done done);

} // namespace weft::uct::ib
