#include "uct/shm/solo_copy.h"

namespace weft::uct::shm {
namespace {

/// Longer calls are no cheaper, and keep the senders and the other links waiting.
constexpr std::size_t max_call = 512 * kib;

} // namespace

void SoloGets::copy_some(const Copy& copy, List<Transfer, Completion>& finished)
{
    std::array<Segment, max_segments> segments; // NOLINT: filled as it is used
    std::size_t count = 0;
    std::size_t room = max_call;
    for (const Transfer& transfer : waiting_) {
        const Segment& whole = transfer.segments.front();
        const std::size_t start = count == 0 ? copied_ : 0;
        const std::size_t length = std::min(room, whole.length - start);
        segments[count++] = {whole.local + start, whole.remote + start, length};
        if (room -= length; room == 0 || count == segments.size()) {
            break;
        }
    }
    const Status of_all = copy({segments.data(), count});
    for (const Segment& segment : std::span(segments.data(), count)) {
        // One bad transfer must not fail the others.
        const Status status = of_all == UCS_OK || count == 1 ? of_all : copy({&segment, 1});
        copied_ += segment.length;
        if (status != UCS_OK || copied_ == waiting_.front().segments.front().length) {
            waiting_.front().mark = static_cast<std::uint64_t>(-status);
            finished.push_back(*waiting_.pop_front());
            copied_ = 0;
        }
    }
}

void SoloGets::forget_all()
{
    waiting_.drain([](Transfer& /*transfer*/) {});
}

} // namespace weft::uct::shm
