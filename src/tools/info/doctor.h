// --doctor: what in this machine, and in this process's limits, would slow Weft or stop it.
#pragma once

#include <ucs/memory/memory_type.h>

#include <string>

namespace weft::info {

/// Returns whether none is a problem. No other thread may be running.
bool print_findings();

/// The findings that stand against a type of device memory, as lines.
std::string doubts_about(ucs_memory_type_t type, bool needs_dmabuf);

} // namespace weft::info
