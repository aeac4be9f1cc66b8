#include "uct/base/ring.h"

#include "ucs/sys/mapping.h"

#include <sys/mman.h>

#include <algorithm>

namespace weft::uct {
namespace {

constexpr std::size_t max_narrow_message = 2 * kib + cache_line;

/// A ring that has carried this much goes deep, while fewer than so many in the process have.
constexpr std::uint32_t busy_bytes = 4 * mib;
constexpr unsigned max_deep_rings = 16;
constinit std::atomic<unsigned> deep_rings = 0;

static_assert(sizeof(Announcement) == sizeof(std::uint64_t) && sizeof(RingMemory) < 1U << 24);
static_assert(RingMemory::slot_count >= 3 * Link::early_messages);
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
    : memory_(memory), signals_(signals), arenas_{{{memory.narrow}, {memory.wide}, {memory.deep}}}
{}

RingWriter::~RingWriter()
{
    deep_rings -= is_deep_ ? 1 : 0;
}

std::byte* RingWriter::reserve_slowly(std::size_t length)
{
    const bool fits_line = length <= RingMemory::max_in_line;
    const auto must_wait = [&] {
        return is_full() || (!fits_line && marks_made_ - marks_passed_ == marks_.size());
    };
    if (must_wait()) {
        reclaim();
    }
    if (must_wait()) {
        return nullptr;
    }
    if (fits_line) {
        return reserved_ = slot_for(length);
    }
    const auto sequence = static_cast<std::uint32_t>(written_);
    const auto last_mark = [this] { return marks_[(marks_made_ - 1) % marks_.size()]; };
    if (marks_made_ != marks_passed_ && last_mark().sequence == sequence) [[unlikely]] {
        --marks_made_; // That reservation was never committed, so its room is taken back.
        for (const Size size : {narrow, wide, deep}) {
            arenas_[size].head = last_mark().heads[size];
        }
    }
    reserved_ = take_from_arenas(length);
    if (reserved_ != nullptr) {
        marks_[marks_made_++ % marks_.size()] = {
            sequence, {arenas_[narrow].head, arenas_[wide].head, arenas_[deep].head}};
    }
    return reserved_;
}

RingWriter::Size RingWriter::size_for(std::size_t length)
{
    if (length <= max_narrow_message && written_ >= wide_until_) {
        return narrow;
    }
    if (!is_deep_ && arenas_[wide].head >= busy_bytes &&
        deep_rings.load(std::memory_order_relaxed) < max_deep_rings) {
        is_deep_ = true;
        ++deep_rings;
    }
    return is_deep_ ? deep : wide;
}

std::byte* RingWriter::take_from_arenas(std::size_t length)
{
    const Size size = size_for(length);
    if (std::byte* room = arenas_[size].take(length)) {
        return room;
    }
    reclaim();
    if (std::byte* room = arenas_[size].take(length); room != nullptr || size != narrow) {
        return room;
    }
    wide_until_ = written_ + RingMemory::slot_count; // A stream outruns the narrow arena.
    return take_from_arenas(length);
}

void RingWriter::trim()
{
    const std::uint32_t use = arenas_[wide].head + arenas_[deep].head;
    if (std::exchange(use_at_trim_, use) != use || use == 0) {
        return;
    }
    reclaim();
    if (marks_passed_ != marks_made_) {
        return;
    }
    for (const Size size : {wide, deep}) {
        const MutableBytes bytes = arenas_[size].bytes;
        const std::uint64_t start = round_up(address_of(bytes.data()), page_size());
        const std::uint64_t end = address_of(bytes.data()) + bytes.size();
        madvise(pointer_to(start), (end - start) / page_size() * page_size(), MADV_REMOVE);
        arenas_[size].head = arenas_[size].tail = 0;
    }
    deep_rings -= std::exchange(is_deep_, false) ? 1 : 0;
    use_at_trim_ = 0;
}

void RingWriter::reclaim()
{
    consumed_ = std::clamp(signals_.consumed.load(std::memory_order_acquire), consumed_, written_);
    slots_until_ = consumed_ + usable_slots;
    for (; marks_passed_ != marks_made_; ++marks_passed_) {
        const Mark& mark = marks_[marks_passed_ % marks_.size()];
        if (static_cast<std::int32_t>(mark.sequence - static_cast<std::uint32_t>(consumed_)) >= 0) {
            break;
        }
        for (const Size size : {narrow, wide, deep}) {
            arenas_[size].tail = mark.heads[size];
        }
    }
}

} // namespace weft::uct
