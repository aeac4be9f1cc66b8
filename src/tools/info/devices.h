// What the transport layer finds on this machine.
#pragma once

#include <string>

namespace weft::info {

/// Their names, best first.
std::string built_transports();

/// Each built transport with its devices, or why it has none. Returns whether any is in use.
bool print_transports();

struct CopyProbe {
    bool can_get;
    bool can_put;
    std::string limit;
};

/// Tries the cross-process copy between two children, which are related as the ranks of a job are.
/// No other thread may be running.
CopyProbe probe_copy();
void print_copy_probe();

} // namespace weft::info
