// Cuts one side's transfers into the chunks of a shared copy, and finishes them as those retire.
#pragma once

#include "ucs/base/quota.h"
#include "ucs/os/service.h"
#include "uct/shm/bounce_buffer.h"

#include <bitset>

namespace weft::uct::shm {

/// Chunks are kept here as well as in the ChunkQueue, since even a peer with no rights on this
/// process can overwrite that.
class Chunker : NonMovable {
public:
    /// Sizes for the kernel's copy. Below the first, a system call costs more than a helper saves.
    static constexpr std::size_t min_chunk = 32 * kib;
    static constexpr std::size_t max_chunk = 256 * kib;

    void add(Transfer& transfer, std::size_t length);
    void forget_all();

    std::size_t waiting_bytes() const { return waiting_bytes_; }
    std::uint64_t posted() const { return posted_; }
    std::uint64_t retired() const { return retired_; }
    bool is_copied() const { return waiting_.empty() && retired_ == posted_; }
    const Chunk& chunk(std::uint64_t number) const { return chunks_[number % queue_depth]; }

    std::size_t unretired_bytes() const { return waiting_bytes_ + posted_bytes_ - retired_bytes_; }

    bool has_room() const { return posted_ - retired_ < queue_depth; }
    bool can_cut() const;
    /// `is_ending`: no more is about to be added, and the peer may share the work.
    const Chunk& cut(bool is_ending);

    /// This side, and not the peer, has claimed the chunk.
    void note_own(std::uint64_t number) { is_own_[number % queue_depth] = true; }

    // For a copy thread, which holds no lock. The peer can forge claims and results, so these keep
    // a chunk from being retired while a thread is copying it.
    /// False unless it is posted, and has not been lent before.
    bool lend(std::uint64_t number);
    void give_back(std::uint64_t number) { offers_[number % queue_depth] = 0; }
    /// Before retire(). False while it is lent.
    bool withdraw_oldest();

    /// Ends the oldest chunk, with `status_of(segment)` for each of its segments.
    template <class StatusOf>
    void retire(StatusOf status_of)
    {
        const Chunk& oldest = chunk(retired_);
        for (std::size_t i = 0; i < oldest.count; ++i) {
            retire_segment(i, status_of(oldest.segments[i]));
        }
        end_retiring();
    }

    /// Accounts for the time that the chunks retired since the last call have taken.
    void time_retired();

    /// Gives up the bounce buffer, and returns true, if nothing has moved since the last call.
    bool release_unused_bounce_buffer();

    List<Transfer, Completion> finished; ///< Each is marked with its negated status.
    bool has_threads = false; ///< Then nothing is bounced, since only the peer could take it.

private:
    bool is_helped() const;
    std::size_t room_for(CopyMethod method, bool is_ending) const;
    std::size_t cut_from(Transfer& transfer, Chunk& chunk, std::size_t room);
    void retire_segment(std::size_t index, Status status);
    void end_retiring();

    List<Transfer, Completion> waiting_;
    List<Transfer, Completion> cut_;
    std::size_t waiting_bytes_ = 0;
    std::size_t next_segment_ = 0; ///< How far the first waiting transfer is cut.
    std::size_t next_offset_ = 0;
    bool is_interleaving_ = false; ///< That segment.
    std::uint64_t posted_ = 0;
    std::uint64_t retired_ = 0;
    Status failure_ = UCS_OK; ///< Of the oldest unfinished transfer, so far.

    std::size_t posted_bytes_ = 0;
    std::size_t retired_bytes_ = 0;
    std::size_t timed_bytes_ = 0;
    Clock::time_point timed_until_;
    std::uint64_t helped_until_ = 0; ///< The peer counts as helping until so many have retired.
    Quota<Chunker, 2> may_bounce_;
    std::size_t bounce_end_ = 0;
    std::uint64_t posted_at_rest_ = 0;
    CopyTuner tuner_;

    std::bitset<queue_depth> is_own_;
    /// One more than the number of each chunk that may be lent.
    std::array<std::atomic<std::uint64_t>, queue_depth> offers_{};
    /// For each chunk, the segments that are the last of their transfer.
    std::array<std::bitset<max_segments>, queue_depth> ends_{};
    ChunkQueue chunks_; // NOLINT: filled as it is used
};

} // namespace weft::uct::shm
