#include "uct/base/ring.h"

#include "ucs/os/far_copy.h"
#include "ucs/os/mapping.h"

#include <algorithm>

namespace weft::uct {
namespace {

/// What a ring keeps in its own memory while the pool is full, unless one message is longer.
constexpr std::size_t max_spilled = 66 * kib;

/// A ring that has carried this much uses its deep arena, unless too many in the process do.
constexpr std::uint32_t busy_bytes = 4 * mib;

/// Prefetching more than this would take longer than the peer's answer does.
constexpr std::size_t max_prepared = 8 * kib + cache_line;

/// An arena gives out runs of these lengths, from which shorter messages are cut.
constexpr std::size_t narrow_run = 1 * kib;
constexpr std::size_t wide_run = 16 * kib;

static_assert(sizeof(Announcement) == sizeof(std::uint64_t) &&
              sizeof(RingMemory) <= Announcement::pool_base);
static_assert(Announcement::pool_base + SendPool::size <= 1U << 24);
static_assert(sizeof(RingMemory::wide) >= 2 * max_message);

} // namespace

std::byte* RingWriter::Arena::take(std::size_t size)
{
    const std::size_t at = head & (bytes.size() - 1);
    const std::size_t skipped = at + size > bytes.size() ? bytes.size() - at : 0;
    if (head - tail + skipped + size > bytes.size()) {
        return nullptr;
    }
    head += static_cast<std::uint32_t>(skipped + size);
    return &bytes[skipped != 0 ? 0 : at];
}

RingWriter::RingWriter(RingMemory& memory, RingSignals& signals)
    : memory_(memory), signals_(signals),
      written_(signals.consumed), arenas_{{{memory.narrow}, {memory.wide}, {memory.deep}}}
{}

std::byte* RingWriter::find_room(std::size_t length)
{
    close_run();
    if (is_full()) {
        reclaim();
    }
    if (is_full()) {
        return nullptr;
    }
    if (length <= RingMemory::max_in_line) {
        return slot_for(length);
    }
    const Size size = size_for(length);
    if (size != narrow && is_frugal_) {
        std::byte* room = pool_ != nullptr ? pool_->take(length, *pins_, written_ + 1) : nullptr;
        if (room != nullptr || (length > max_narrow_message && !may_spill(length))) {
            return room;
        }
    }
    if (open_run(size, length, 0)) {
        return carve(length);
    }
    if (size != narrow) {
        return nullptr;
    }
    wide_until_ = written_ + RingMemory::slot_count; // A stream outruns the narrow arena.
    return find_room(length);
}

/// A ring never waits for the pool, which other readers may be holding up, but only for its own
/// reader. It spills only into the start of its arena, so that few pages are touched.
bool RingWriter::may_spill(std::size_t length)
{
    reclaim();
    Arena& arena = arenas_[wide];
    if (arena.head == arena.tail) {
        arena.head = arena.tail =
            static_cast<std::uint32_t>(round_up(arena.head, arena.bytes.size()));
        for (std::uint32_t i = marks_passed_; i != marks_made_; ++i) {
            marks_[i % marks_.size()].heads[wide] = arena.head;
        }
    }
    const std::size_t spilled = arena.head % arena.bytes.size();
    const bool is_read = consumed_ == written_; // Then any zones are of abandoned reserves.
    return (pool_ == nullptr || is_read || !pool_->holds_more_than(max_spilled, *pins_)) &&
           (arena.head == arena.tail || spilled + length <= max_spilled);
}

RingWriter::Size RingWriter::size_for(std::size_t length)
{
    if (!is_long(length) || is_frugal_) {
        return is_long(length) ? wide : narrow;
    }
    return depth_.is_held() || (arenas_[wide].head >= busy_bytes && depth_.take()) ? deep : wide;
}

bool RingWriter::open_run(Size size, std::size_t length, std::size_t gap)
{
    Arena& arena = arenas_[size];
    const std::size_t usual = size == narrow ? narrow_run : wide_run;
    const std::size_t wanted = 2 * length <= usual ? usual : round_up(length, cache_line);
    const auto try_take = [&] {
        const std::uint32_t head = arena.head;
        run_ = gap == 0 || arena.take(gap) != nullptr ? arena.take(wanted) : nullptr;
        run_end_ = run_ != nullptr ? run_ + wanted : nullptr;
        arena.head = run_ != nullptr ? arena.head : head;
        return run_ != nullptr;
    };
    run_size_ = size;
    if (try_take()) {
        return true;
    }
    reclaim();
    return try_take();
}

/// Gives back the rest of the run. With no room for another mark, the last one moves here.
void RingWriter::close_run()
{
    if (run_ == nullptr) {
        return;
    }
    arenas_[run_size_].head -= static_cast<std::uint32_t>(run_end_ - run_);
    run_ = run_end_ = nullptr;
    marks_made_ += marks_made_ - marks_passed_ < marks_.size() ? 1 : 0;
    marks_[(marks_made_ - 1) % marks_.size()] = {
        static_cast<std::uint32_t>(written_),
        {arenas_[narrow].head, arenas_[wide].head, arenas_[deep].head}};
}

void RingWriter::prepare_for(std::size_t length)
{
    close_run();
    if (length <= max_prepared && (!is_frugal_ || !is_long(length)) &&
        open_run(size_for(length), length, prefetch_reach)) {
        prefetch_to_write({run_, length});
    }
}

void RingWriter::trim()
{
    close_run();
    const std::uint32_t use = arenas_[wide].head + arenas_[deep].head;
    if (std::exchange(use_at_trim_, use) != use || use == 0) {
        return;
    }
    reclaim();
    if (marks_passed_ != marks_made_) {
        return;
    }
    for (const Size size : {wide, deep}) {
        free_shared_pages(arenas_[size].bytes);
        arenas_[size].head = arenas_[size].tail = 0;
    }
    depth_.give_back();
    use_at_trim_ = 0;
}

void RingWriter::reclaim()
{
    consumed_ = std::clamp(signals_.consumed.load(std::memory_order_acquire), consumed_, written_);
    slots_until_ = slots_until_ != 0 ? consumed_ + usable_slots : 0;
    for (; marks_passed_ != marks_made_; ++marks_passed_) {
        const Mark& mark = marks_[marks_passed_ % marks_.size()];
        if (static_cast<std::int32_t>(mark.sequence - static_cast<std::uint32_t>(consumed_)) > 0) {
            break;
        }
        for (const Size size : {narrow, wide, deep}) {
            arenas_[size].tail = mark.heads[size];
        }
    }
}

} // namespace weft::uct
