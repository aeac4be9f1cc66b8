#include "ucp/copy/mapped_copy.h"

#include "ucp/mem/memory_ops.h"
#include "ucs/os/string_move.h"

namespace weft::ucp {
namespace {

constexpr std::size_t chunk_size = 128 * kib;

/// Of a segment that is longer than a chunk, so many bytes wait until all threads are done.
constexpr std::size_t tail_size = cache_line;

/// The processor's own prefetching stops at the end of each page, and cannot know where the next
/// segment lies. This has its addresses translated while the present one is copied.
void prefetch(const uct::Segment& segment, const RemoteMemory& remote)
{
    __builtin_prefetch(pointer_to(segment.local));
    __builtin_prefetch(remote.mapped(segment.remote));
}

} // namespace

bool copy_mapped(std::span<const uct::Segment> segments, const RemoteMemory& remote, bool is_get)
{
    for (const uct::Segment& segment : segments) {
        if (&segment != &segments.back()) {
            prefetch((&segment)[1], remote);
        }
        const MutableBytes local(pointer_to(segment.local), segment.length);
        const auto access = [&](std::byte* place) {
            is_get ? copy_many_bytes(local.data(), {place, local.size()})
                   : store_in_order(place, local);
        };
        if (!remote.may_be_current() || !remote.reach(segment.remote, is_get, access)) {
            return false;
        }
    }
    return true;
}

bool ThreadedMappedCopy::copy(std::span<const uct::Segment> segments, std::size_t length,
                              const RemoteMemory& remote, bool is_get)
{
    if (!threads_.call(length)) {
        return copy_mapped(segments, remote, is_get);
    }
    {
        const std::lock_guard held(mutex_);
        remote_ = &remote;
        is_get_ = is_get;
        has_failed_ = false;
        unclaimed_ = segments;
        has_unclaimed_ = true;
    }
    while (copy_chunk()) {
    }
    for (Backoff backoff; copying_ != 0;) {
        backoff.pause();
    }
    bool is_copied = !has_failed_;
    for (const auto& [local, address, size] : segments) {
        if (size > chunk_size && is_copied) {
            const uct::Segment tail{local + size - tail_size, address + size - tail_size,
                                    tail_size};
            is_copied = copy_mapped({&tail, 1}, remote, is_get);
        }
    }
    return is_copied;
}

/// A chunk is some short segments, or a part of a long one.
bool ThreadedMappedCopy::copy_chunk()
{
    if (!has_unclaimed_) {
        return false;
    }
    std::unique_lock held(mutex_);
    if (unclaimed_.empty()) {
        return false;
    }
    uct::Segment part = unclaimed_.front();
    std::span<const uct::Segment> chunk{&part, 1};
    std::size_t ended = 0;
    if (part.length > chunk_size) {
        const std::size_t left = part.length - tail_size - claimed_of_first_;
        part = {part.local + claimed_of_first_, part.remote + claimed_of_first_,
                std::min(left, chunk_size)};
        ended = left <= chunk_size ? 1 : 0;
        claimed_of_first_ = ended != 0 ? 0 : claimed_of_first_ + chunk_size;
    } else {
        for (std::size_t length = 0;
             ended != unclaimed_.size() && (length += unclaimed_[ended].length) <= chunk_size;) {
            ++ended;
        }
        chunk = unclaimed_.first(ended);
    }
    unclaimed_ = unclaimed_.subspan(ended);
    ++copying_;
    has_unclaimed_ = !unclaimed_.empty();
    held.unlock();
    if (!copy_mapped(chunk, *remote_, is_get_)) {
        has_failed_ = true;
    }
    --copying_;
    return true;
}

} // namespace weft::ucp
