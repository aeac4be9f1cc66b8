// What the two sides of a shared copy keep in shared memory.
#pragma once

#include "uct/shm/copy_tuner.h"
#include "uct/shm/process.h"

#include <array>

namespace weft::uct::shm {

struct Chunk {
    RegionName region;
    std::uint32_t count;
    std::uint8_t is_put;
    CopyMethod method;           ///< For the peer. The poster itself always uses the kernel.
    std::uint64_t bounce_offset; ///< A put's bytes are there before the chunk is posted.
    std::array<Segment, max_segments> segments;

    std::span<const Segment> used() const { return {segments.data(), count}; }
    bool is_bounced() const { return method != CopyMethod::kernel; }
};

inline std::size_t length_of(std::span<const Segment> segments)
{
    std::size_t length = 0;
    for (const Segment& segment : segments) {
        length += segment.length;
    }
    return length;
}

constexpr std::size_t queue_depth = 32;
using ChunkQueue = std::array<Chunk, queue_depth>;

/// The part of one side's shared state that is always resident. All zeros to begin with.
struct CopySignals {
    /// Written by this side, and rarely while the other polls it.
    alignas(2 * cache_line) std::atomic<std::uint64_t> posted;
    std::atomic<std::uint64_t> proof; ///< See Process::proof.
    std::atomic<bool> closed;
    std::atomic<std::uint32_t> thread_gates; ///< How many of them this side has ever used.
    alignas(2 * cache_line) std::atomic<std::uint64_t> claimed;
    std::array<std::atomic<std::int8_t>, queue_depth> results;
};

/// A result besides the statuses: the peer has put the chunk in the bounce buffer.
constexpr std::int8_t in_bounce_buffer = UCS_INPROGRESS + 1;

} // namespace weft::uct::shm
