#include "uct/shm/relay.h"

#include "ucs/sys/far_copy.h"
#include "ucs/sys/mapping.h"

#include <sys/mman.h>

#include <algorithm>

namespace weft::uct::shm {
namespace {

/// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which Linux has from 5.14.
constexpr int populate_read = 22;
constexpr int populate_write = 23;

/// Shows `copy` each segment's bytes and their offset in the relay. A scattered segment begins with
/// a walk of the page tables and a miss, so those of the next one are begun early.
template <class Copy>
void for_segments(const Chunk& chunk, Copy copy)
{
    std::size_t offset = chunk.relay_offset;
    for (std::size_t i = 0; i < chunk.count; ++i) {
        const Segment& next = chunk.segments[std::min<std::size_t>(i + 1, chunk.count - 1)];
        for (std::size_t at = 0; at < std::min<std::size_t>(next.length, 4 * cache_line);
             at += cache_line) {
            __builtin_prefetch(pointer_to(next.local + at));
        }
        const Segment& segment = chunk.segments[i];
        copy(MutableBytes(pointer_to(segment.local), segment.length), offset);
        offset += segment.length;
    }
}

} // namespace

std::size_t Relay::place(std::size_t end, std::size_t length)
{
    const std::size_t offset = round_up(end, cache_line);
    return offset + length <= sizeof bytes ? offset : 0;
}

bool Relay::holds(const Chunk& chunk)
{
    const auto is_short = [](const Segment& segment) { return segment.length <= max_chunk; };
    return chunk.is_relayed() && chunk.relay_offset <= sizeof bytes &&
           std::all_of(chunk.used().begin(), chunk.used().end(), is_short) &&
           length_of(chunk.used()) <= sizeof bytes - chunk.relay_offset;
}

void Relay::fill(const Chunk& chunk)
{
    for_segments(chunk, [&](Bytes from, std::size_t offset) {
        chunk.way == Way::relay_past_caches ? copy_past_caches(bytes.data() + offset, from)
                                            : void(copy_bytes(bytes.data() + offset, from));
    });
}

void Relay::empty(const Chunk& chunk) const
{
    for_segments(chunk, [&](MutableBytes to, std::size_t offset) {
        copy_bytes(to.data(), {bytes.data() + offset, to.size()});
    });
}

bool is_accessible(std::span<const Segment> segments, bool writes)
{
    std::uint64_t start = UINT64_MAX;
    std::uint64_t end = 0;
    for (const Segment& segment : segments) {
        start = std::min(start, segment.local);
        end = std::max(end, segment.local + segment.length);
    }
    start -= start % page_size();
    return start < end && msync(pointer_to(start), end - start, MS_ASYNC) == 0 &&
           madvise(pointer_to(start), 1, writes ? populate_write : populate_read) == 0;
}

} // namespace weft::uct::shm
