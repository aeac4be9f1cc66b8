// Cross-process copies in which both sides do part of the work.
//
// The side that starts transfers cuts them into chunks, one system call each, and posts these in a
// ChunkQueue in shared memory. Either side claims the next chunk and copies it. A peer that is
// progressing thus doubles the speed, and one that is not delays nothing. While the peer is seen to
// help, chunks may go through a BounceBuffer instead, with no system call. Copy threads claim
// chunks in the same way, when there are many.
#pragma once

#include "ucs/os/spin.h"
#include "ucs/threads/copy_threads.h"
#include "uct/shm/chunker.h"
#include "uct/shm/gate.h"
#include "uct/shm/imports.h"
#include "uct/shm/solo_copy.h"

namespace weft::uct::shm {

/// Untouched until they are used.
using ThreadGates = std::array<Gate, ThreadPool::max_threads>;

class SharedCopy : NonMovable {
public:
    struct Side {
        CopySignals& signals;
        Gate& gate;
        ChunkQueue& queue;
        BounceBuffer& bounce;
        ThreadGates& thread_gates;
    };

    /// `socket` tells of the peer's death.
    SharedCopy(Side ours, Side theirs, const Process& peer, const Imports& imports,
               const MemoryDomain& memory, const CopyThreads::Source& threads, int socket);

    /// As Mover::put and Mover::get.
    [[nodiscard]] Status post(Transfer& transfer, Hint hint);

    bool needs_progress() const { return active_ || has_peer_posted(); }
    unsigned progress();
    /// Whether transfers are unfinished. They need polling, since the peer does not signal.
    bool is_busy() const { return unfinished_ != 0; }

    /// For the chore thread: copies if the worker has stopped doing so, and signals `wakeup`, if
    /// there is one, when a transfer is over. True while work is left.
    bool work_unattended(const EventFd* wakeup);

    /// As RingWriter::trim, for the bounce buffer.
    void trim();

    // Any thread may call these two.
    /// Waits until the copy that this side has begun, if any, is over.
    void wait_for_own_copy() { const std::lock_guard held(mutex_); }
    /// As Transport::is_written_by_peer.
    bool is_written_by_peer(RegionName region);

    void close();
    /// Ends all copying, since its process ID may soon be another's. Any thread may call it.
    void note_peer_gone() { theirs_.signals.closed = true; }
    bool is_peer_closed() const { return theirs_.signals.closed; }

    bool has_peer_posted() const
    {
        return theirs_.signals.posted.load(std::memory_order_relaxed) != seen_posted_;
    }
    bool is_peer_trusted() const;
    std::uint64_t chunks_by_threads() const { return threads_ ? threads_->chunks_copied() : 0; }

private:
    template <class Target>
    bool is_peer_copying(Target is_wanted);
    Status check(const std::atomic<std::uint64_t>* generation, RegionName region) const;
    Status copy_own(std::span<const Segment> segments, bool is_put, RegionName region,
                    Gate& gate) const;
    void call_threads();
    bool copy_on_thread(unsigned thread);
    void post_chunks(std::size_t least_bytes);
    bool copy_next();
    bool should_leave_to_peer();
    bool retire();
    bool help_peer();
    std::int8_t copy_for_peer(const Chunk& chunk);
    unsigned report_finished();

    Side ours_;
    Side theirs_;
    std::uint64_t seen_posted_ = 0; ///< The peer's count when it last had nothing to claim.
    bool active_ = false;           ///< There has been a post since progress last found all done.
    bool in_burst_ = false;
    std::size_t unfinished_ = 0;
    SoloGets solo_;
    List<Transfer, Completion> reporting_;

    const Process& peer_;
    const Imports& imports_;
    const MemoryDomain& memory_;
    const CopyThreads::Source& thread_source_;
    int socket_;

    SpinLock mutex_; ///< Held for each copy by this side, and guards what follows.
    bool has_progressed_ = false;
    std::uint64_t expected_claims_ = 0;    ///< Any other count shows a claim by the peer.
    Clock::time_point last_claim_;         ///< When one was seen, or an idle queue was filled.
    std::unique_ptr<Chunker> chunker_;     ///< Made on first use, since it is large.
    std::unique_ptr<CopyThreads> threads_; ///< They use the chunker without the lock.
};

} // namespace weft::uct::shm
