#include "uct/shm/skew.h"

#include "ucs/os/string_move.h"

#include <algorithm>

namespace weft::uct::shm {
namespace {

constexpr std::size_t skew = 256;

bool is_long(const Segment& segment)
{
    return segment.length > skew;
}

bool is_slow(const Segment& segment)
{
    return is_slow_string_move(segment.local, segment.remote, segment.length);
}

/// A long segment's last bytes have no room to land further on, so they wait on the stack.
Status get_some_skewed(const Process& peer, std::span<const Segment> segments)
{
    std::array<std::array<std::byte, skew>, max_segments / 2> tails; // NOLINT: filled as it is used
    std::array<Segment, max_segments> pieces;                        // NOLINT: the same
    std::size_t count = 0;
    for (std::size_t i = 0; i < segments.size(); ++i) {
        const auto [local, remote, length] = segments[i];
        if (is_long(segments[i])) {
            pieces[count++] = {local + skew, remote, length - skew};
            pieces[count++] = {address_of(&tails[i]), remote + length - skew, skew};
        } else {
            pieces[count++] = segments[i];
        }
    }
    const Status status = peer.get({pieces.data(), count});
    for (std::size_t i = 0; i < segments.size() && status == UCS_OK; ++i) {
        if (is_long(segments[i])) {
            std::byte* target = pointer_to(segments[i].local);
            std::memmove(target, target + skew, segments[i].length - skew);
            copy_bytes(target + segments[i].length - skew, tails[i]);
        }
    }
    return status;
}

} // namespace

Status get_skewed(const Process& peer, std::span<const Segment> segments)
{
    const std::size_t half = std::min(segments.size(), max_segments / 2);
    const Status status = get_some_skewed(peer, segments.first(half));
    return status == UCS_OK && half != segments.size()
               ? get_some_skewed(peer, segments.subspan(half))
               : status;
}

Status get_promised(const Process& peer, std::span<const Segment> segments)
{
    return std::ranges::any_of(segments, is_slow) ? get_skewed(peer, segments) : peer.get(segments);
}

} // namespace weft::uct::shm
