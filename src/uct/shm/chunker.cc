#include "uct/shm/chunker.h"

#include "ucs/os/mapping.h"

#include <algorithm>

namespace weft::uct::shm {
namespace {

constexpr std::uint64_t lent = UINT64_MAX;

constexpr std::size_t min_bounced = 16 * kib;

/// A link that has moved this much gets a bounce buffer, unless too many in the process have one.
constexpr std::size_t busy_bytes = 4 * mib;

/// The peer is taken to have stopped helping once this side has copied so many chunks in a row.
constexpr unsigned max_unhelped = 8;

/// The kernel takes the lock of a page table for each page that it pins, so threads that copy
/// neighbouring chunks wait for each other. This reorders a segment's chunks so that those which
/// follow each other lie in different tables.
std::size_t interleaved(std::size_t offset, std::size_t length)
{
    constexpr std::size_t table_span = huge_page_size;
    constexpr std::size_t group_span = 16 * table_span;
    const std::size_t group = offset / group_span * group_span;
    const std::size_t tables = std::min(length - group, group_span) / table_span;
    const std::size_t number = (offset - group) / Chunker::max_chunk;
    if (offset - group >= tables * table_span) {
        return offset;
    }
    return group + number % tables * table_span + number / tables * Chunker::max_chunk +
           offset % Chunker::max_chunk;
}

} // namespace

void Chunker::add(Transfer& transfer, std::size_t length)
{
    waiting_.push_back(transfer);
    waiting_bytes_ += length;
}

void Chunker::forget_all()
{
    for (auto* transfers : {&waiting_, &cut_, &finished}) {
        transfers->drain([](Transfer& /*transfer*/) {});
    }
}

bool Chunker::is_helped() const
{
    return !has_threads && retired_ < helped_until_ && may_bounce_.is_held();
}

bool Chunker::can_cut() const
{
    return !waiting_.empty() && has_room() &&
           (!is_helped() || posted_bytes_ - retired_bytes_ < CopyTuner::max_in_flight);
}

/// Chunks shrink as the work runs out, so that both sides finish together.
std::size_t Chunker::room_for(CopyMethod method, bool is_ending) const
{
    if (method != CopyMethod::kernel) {
        return std::clamp(round_up(waiting_bytes_ / 8, 4 * kib), min_bounced,
                          BounceBuffer::max_chunk);
    }
    return is_ending ? std::clamp(round_up(waiting_bytes_ / 2, 4 * kib), min_chunk, max_chunk)
                     : max_chunk;
}

const Chunk& Chunker::cut(bool is_ending)
{
    if (posted_ == retired_) {
        timed_until_ = Clock::now();
    }
    const std::size_t at = posted_ % queue_depth;
    Chunk& chunk = chunks_[at];
    chunk.region = waiting_.front().region;
    chunk.is_put = waiting_.front().is_put ? 1 : 0;
    chunk.method = is_helped() ? tuner_.method() : CopyMethod::kernel;
    chunk.count = 0;
    ends_[at].reset();
    is_own_[at] = false;
    const std::size_t room = room_for(chunk.method, is_ending);
    std::size_t length = 0;
    while (length != room && chunk.count < max_segments && !waiting_.empty() &&
           waiting_.front().region == chunk.region &&
           waiting_.front().is_put == (chunk.is_put != 0)) {
        length += cut_from(waiting_.front(), chunk, room - length);
    }
    chunk.bounce_offset = chunk.is_bounced() ? BounceBuffer::place(bounce_end_, length) : 0;
    bounce_end_ = chunk.is_bounced() ? chunk.bounce_offset + length : bounce_end_;
    posted_bytes_ += length;
    offers_[at].store(++posted_, std::memory_order_release);
    return chunk;
}

bool Chunker::lend(std::uint64_t number)
{
    std::uint64_t offer = number + 1;
    return offer != 0 && offer != lent &&
           offers_[number % queue_depth].compare_exchange_strong(offer, lent);
}

bool Chunker::withdraw_oldest()
{
    std::uint64_t offer = retired_ + 1;
    return offers_[retired_ % queue_depth].compare_exchange_strong(offer, 0) || offer != lent;
}

std::size_t Chunker::cut_from(Transfer& transfer, Chunk& chunk, std::size_t room)
{
    const Segment& whole = transfer.segments[next_segment_];
    is_interleaving_ = next_offset_ == 0 ? has_threads : is_interleaving_;
    const std::size_t end = is_interleaving_ ? round_up(next_offset_ + 1, max_chunk) : SIZE_MAX;
    const std::size_t length = std::min(room, std::min(end, whole.length) - next_offset_);
    const std::size_t at =
        is_interleaving_ ? interleaved(next_offset_, whole.length) : next_offset_;
    chunk.segments[chunk.count++] = {whole.local + at, whole.remote + at, length};
    waiting_bytes_ -= length;
    next_offset_ += length;
    if (next_offset_ == whole.length) {
        next_offset_ = 0;
        ++next_segment_;
    }
    if (next_segment_ == transfer.segments.size()) {
        next_segment_ = 0;
        ends_[posted_ % queue_depth][chunk.count - 1] = true;
        cut_.push_back(*waiting_.pop_front());
    }
    return length;
}

void Chunker::retire_segment(std::size_t index, Status status)
{
    failure_ = failure_ != UCS_OK ? failure_ : status;
    retired_bytes_ += chunk(retired_).segments[index].length;
    if (ends_[retired_ % queue_depth][index]) {
        cut_.front().mark = static_cast<std::uint64_t>(-std::exchange(failure_, UCS_OK));
        finished.push_back(*cut_.pop_front());
    }
}

void Chunker::end_retiring()
{
    if (!is_own_[retired_++ % queue_depth] && !has_threads && retired_bytes_ >= busy_bytes &&
        may_bounce_.take()) {
        helped_until_ = retired_ + max_unhelped;
    }
}

bool Chunker::release_unused_bounce_buffer()
{
    if (std::exchange(posted_at_rest_, posted_) != posted_ || !is_copied() ||
        !may_bounce_.is_held()) {
        return false;
    }
    may_bounce_.give_back();
    posted_bytes_ = retired_bytes_ = timed_bytes_ = 0;
    return true;
}

void Chunker::time_retired()
{
    const std::size_t bytes = retired_bytes_ - std::exchange(timed_bytes_, retired_bytes_);
    if (bytes == 0) {
        return;
    }
    const Clock::time_point now = Clock::now();
    const Clock::duration taken = now - std::exchange(timed_until_, now);
    if (is_helped()) {
        tuner_.record(bytes, taken);
    }
}

} // namespace weft::uct::shm
