// What the transport layer finds on this machine.
#pragma once

#include <cstdint>
#include <string>

namespace weft::info {

/// Their names, best first.
std::string built_transports();

struct Availability {
    bool has_transport;
    std::uint64_t absent_types; ///< A bit for each type of memory whose vendor is unavailable.
};

/// Each built transport with its devices, or why it has none.
Availability print_transports();

struct CopyProbe {
    bool can_get;
    bool can_put;
    std::string cause; ///< Why not.
    std::string remedy;
};

/// Tries the cross-process copy between two children, which are related as the ranks of a job are.
/// No other thread may be running.
CopyProbe probe_copy();
void print_copy_probe();

} // namespace weft::info
