#include "uct/base/ring.h"

#include <algorithm>

namespace weft::uct {
namespace {

constexpr std::size_t max_narrow_message = 2 * kib + cache_line;

static_assert(sizeof(Announcement) == sizeof(std::uint64_t) && sizeof(RingMemory) < 1U << 24);
static_assert(RingMemory::slot_count >= Link::early_messages);
static_assert(sizeof(RingMemory::wide) >= 2 * std::max(max_message, Link::early_bytes));

} // namespace

std::byte* RingWriter::Arena::take(std::size_t length)
{
    const std::size_t size = round_up(length, cache_line);
    const std::size_t at = head & (bytes.size() - 1);
    const std::size_t skipped = at + size > bytes.size() ? bytes.size() - at : 0;
    if (head - tail + skipped + size > bytes.size()) {
        return nullptr;
    }
    head += static_cast<std::uint32_t>(skipped + size);
    // Ending on a line aligns a payload of a round size, whatever header precedes it.
    return &bytes[(skipped != 0 ? 0 : at) + (size - length) / 8 * 8];
}

RingWriter::RingWriter(RingMemory& memory, RingSignals& signals)
    : memory_(memory), signals_(signals), narrow_{memory.narrow}, wide_{memory.wide}
{}

std::byte* RingWriter::reserve_slowly(std::size_t length)
{
    if (is_full()) {
        reclaim();
    }
    if (is_full()) {
        return nullptr;
    }
    if (length <= sizeof(RingMemory::Slot::data)) {
        return reserved_ = slot().data.data();
    }
    const auto sequence = static_cast<std::uint32_t>(written_);
    const auto last_mark = [this] { return marks_[(marks_made_ - 1) % marks_.size()]; };
    if (marks_made_ != marks_passed_ && last_mark().sequence == sequence) [[unlikely]] {
        --marks_made_; // That reservation was never committed, so its room is taken back.
        narrow_.head = last_mark().narrow_head;
        wide_.head = last_mark().wide_head;
    }
    reserved_ = take_from_arenas(length);
    if (reserved_ != nullptr) {
        marks_[marks_made_++ % marks_.size()] = {sequence, narrow_.head, wide_.head};
    }
    return reserved_;
}

std::byte* RingWriter::take_from_arenas(std::size_t length)
{
    const bool is_narrow = length <= max_narrow_message && written_ >= wide_until_;
    Arena& arena = is_narrow ? narrow_ : wide_;
    if (std::byte* room = arena.take(length)) {
        return room;
    }
    reclaim();
    if (std::byte* room = arena.take(length); room != nullptr || !is_narrow) {
        return room;
    }
    wide_until_ = written_ + RingMemory::slot_count; // A stream outruns the narrow arena.
    return wide_.take(length);
}

void RingWriter::reclaim()
{
    consumed_ = std::clamp(signals_.consumed.load(std::memory_order_acquire), consumed_, written_);
    for (; marks_passed_ != marks_made_; ++marks_passed_) {
        const Mark& mark = marks_[marks_passed_ % marks_.size()];
        if (static_cast<std::int32_t>(mark.sequence - static_cast<std::uint32_t>(consumed_)) >= 0) {
            break;
        }
        narrow_.tail = mark.narrow_head;
        wide_.tail = mark.wide_head;
    }
}

} // namespace weft::uct
