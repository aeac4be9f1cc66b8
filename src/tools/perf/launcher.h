// Running as two ranks of an MPI job, without MPI.
//
// The ranks need only pass one address. They do so as an MPI library would: through the key-value
// store of the launcher that started them, which speaks PMI-1 (MPICH) or PMIx (Open MPI).
#pragma once

#include "tools/perf/options.h"
#include "tools/perf/socket.h"

namespace weft::perf {

/// Whether a launcher started this process as one of several ranks. Throws if there are over two.
bool launched_as_rank();

struct Rank {
    bool first;
    Fd socket; ///< Connected to the other rank.
};

Rank connect_ranks(const Options& options);

} // namespace weft::perf
