// Shared memory through which the two sides of a shared copy can pass its chunks.
//
// The kernel's copy pins each page. So while both sides are at work, it is often faster for one to
// copy a chunk in here and the other to copy it out.
#pragma once

#include "uct/shm/chunk_queue.h"

namespace weft::uct::shm {

/// Untouched until it is used.
struct BounceBuffer {
    static constexpr std::size_t max_chunk = CopyTuner::max_in_flight / queue_depth;

    /// The offset for a chunk that follows one ending at `end`. The chunks of a queue never
    /// overlap.
    static std::size_t place(std::size_t end, std::size_t length);
    static bool holds(const Chunk& chunk);

    /// Each copies between the chunk's room and its segments' local side.
    void fill(const Chunk& chunk);
    void empty(const Chunk& chunk) const;

    std::array<std::byte, (queue_depth + 1) * max_chunk> bytes;
};

/// Whether the segments' local side is still mapped, and open to the access. The
/// kernel's copy would give an error where it is not, and a copy by this process a crash.
bool is_accessible(std::span<const Segment> segments, bool writes);

} // namespace weft::uct::shm
