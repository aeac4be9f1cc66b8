// Keeps the kernel's copy from being a slow string move: such a get lands a little further on, and
// is then moved back.
#pragma once

#include "uct/shm/process.h"

namespace weft::uct::shm {

/// As Process::copy, for a get into memory that this process may write.
[[nodiscard]] Status get_promised(const Process& peer, std::span<const Segment> segments);

/// The same, with every segment that is long enough taking the detour.
[[nodiscard]] Status get_skewed(const Process& peer, std::span<const Segment> segments);

} // namespace weft::uct::shm
