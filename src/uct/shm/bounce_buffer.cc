#include "uct/shm/bounce_buffer.h"

#include "ucs/os/far_copy.h"
#include "ucs/os/mapping.h"
#include "ucs/os/string_move.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

namespace weft::uct::shm {
namespace {

/// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which Linux has from 5.14.
constexpr int populate_read = 22;
constexpr int populate_write = 23;

/// From Linux 6.15 process_madvise takes PIDFD_SELF, and so one call does for all the ranges.
bool populate(std::span<const iovec> ranges, int advice)
{
    constexpr long process_madvise_call = 440;
    constexpr int own_process = -10000;
    static std::atomic<bool> takes_lists = true;
    if (ranges.size() > 1 && takes_lists.load(std::memory_order_relaxed)) {
        std::size_t length = 0;
        for (const iovec& range : ranges) {
            length += range.iov_len;
        }
        const long done =
            syscall(process_madvise_call, own_process, ranges.data(), ranges.size(), advice, 0);
        if (done >= 0 || (errno != EBADF && errno != ENOSYS && errno != EPERM)) {
            return static_cast<std::size_t>(done) == length;
        }
        takes_lists.store(false, std::memory_order_relaxed);
    }
    return std::ranges::all_of(ranges, [&](const iovec& range) {
        return madvise(range.iov_base, range.iov_len, advice) == 0;
    });
}

/// Shows `copy` each segment's bytes and their offset in the bounce buffer. A scattered segment
/// begins with a walk of the page tables and a miss, so the next one is prefetched.
template <class Copy>
void for_segments(const Chunk& chunk, Copy copy)
{
    std::size_t offset = chunk.bounce_offset;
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

std::size_t BounceBuffer::place(std::size_t end, std::size_t length)
{
    const std::size_t offset = round_up(end, cache_line);
    return offset + length <= sizeof bytes ? offset : 0;
}

bool BounceBuffer::holds(const Chunk& chunk)
{
    const auto is_short = [](const Segment& segment) { return segment.length <= max_chunk; };
    return chunk.is_bounced() && chunk.bounce_offset <= sizeof bytes &&
           std::ranges::all_of(chunk.used(), is_short) &&
           length_of(chunk.used()) <= sizeof bytes - chunk.bounce_offset;
}

void BounceBuffer::fill(const Chunk& chunk)
{
    for_segments(chunk, [&](Bytes from, std::size_t offset) {
        chunk.method == CopyMethod::bounce_past_caches
            ? copy_past_caches(bytes.data() + offset, from)
            : void(copy_bytes(bytes.data() + offset, from));
    });
}

void BounceBuffer::empty(const Chunk& chunk) const
{
    for_segments(chunk, [&](MutableBytes to, std::size_t offset) {
        copy_many_bytes(to.data(), {bytes.data() + offset, to.size()});
    });
}

bool is_accessible(std::span<const Segment> segments, bool writes)
{
    std::array<iovec, max_segments> ranges; // NOLINT: filled as it is used
    std::size_t count = 0;
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    for (const Segment& segment : segments) {
        if (count == 0 || segment.local < start || segment.local > end) {
            start = end = segment.local - segment.local % page_size();
            ++count;
        }
        end = std::max(end, round_up(segment.local + segment.length, page_size()));
        ranges[count - 1] = {pointer_to(start), std::max(end - start, page_size())};
    }
    return populate({ranges.data(), count}, writes ? populate_write : populate_read);
}

} // namespace weft::uct::shm
