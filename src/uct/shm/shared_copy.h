// Cross-process copies in which both sides do part of the work.
//
// The side that starts transfers cuts them into chunks, one system call each, and posts these on
// a board in shared memory. Either side claims the next chunk and copies it. A peer that is
// progressing thus doubles the speed, and one that is not delays nothing.
#pragma once

#include "ucs/sys/service.h"
#include "uct/shm/imports.h"
#include "uct/shm/process.h"

#include <array>

namespace weft::uct::shm {

struct Chunk {
    RegionName region;
    std::uint32_t count;
    std::uint32_t is_put;
    std::array<Segment, max_segments> segments;
};

constexpr std::size_t board_size = 32;

/// The part of one side's shared state that is always resident. All zeros to begin with.
struct CopySignals {
    /// Written by this side, and rarely while the other polls it.
    alignas(2 * cache_line) std::atomic<std::uint64_t> posted;
    std::atomic<std::uint64_t> proof; ///< See Process::proof.
    std::atomic<bool> closed;
    alignas(2 * cache_line) std::atomic<std::uint64_t> claimed;
    std::array<std::atomic<std::int8_t>, board_size> results;
    /// Odd while this side copies. It enters first, and only then checks that it may copy. So
    /// whoever withdraws a permission, and then sees the gate even or changed, knows that no copy
    /// under that permission is left.
    alignas(2 * cache_line) std::atomic<std::uint64_t> gate;
};

using Board = std::array<Chunk, board_size>;

class SharedCopy : Pinned {
public:
    struct Side {
        CopySignals& signals;
        Board& board;
    };

    /// `socket` tells of the peer's death.
    SharedCopy(Side ours, Side theirs, const Process& peer, const Imports& imports,
               const MemoryDomain& memory, int socket);
    ~SharedCopy();

    /// As Mover::put and Mover::get.
    [[nodiscard]] Status post(Transfer& transfer, Hint hint);

    bool needs_progress() const { return active_ || has_peer_posted(); }
    unsigned progress();
    /// Whether transfers are unfinished. They need polling, since the peer does not signal.
    bool is_busy() const { return unfinished_ != 0; }

    /// For the service thread: copies if the worker has stopped doing so, and rings `bell`, if
    /// there is one, when a transfer is over. True while work is left.
    bool work_unattended(const Bell* bell);

    /// Waits until each copy that either side has begun is over. Any thread may call it.
    void wait_for_copies();
    void close();
    /// Ends all copying, since its process ID may soon be another's. Any thread may call it.
    void note_peer_gone() { theirs_.signals.closed = true; }
    bool is_peer_closed() const { return theirs_.signals.closed; }

private:
    struct Backlog;

    bool has_peer_posted() const
    {
        return theirs_.signals.posted.load(std::memory_order_relaxed) != seen_posted_;
    }
    bool is_peer_trusted() const;
    Status copy(std::span<const Segment> segments, bool is_put,
                const std::atomic<std::uint64_t>* generation, RegionName region);
    Status copy_own(std::span<const Segment> segments, bool is_put, RegionName region);
    Status copy_own(const Chunk& chunk);
    void post_chunks(std::size_t least_bytes);
    bool work();
    void retire();
    bool help_peer();
    unsigned report_finished();

    Side ours_;
    Side theirs_;
    std::uint64_t seen_posted_ = 0; ///< The peer's count when it last had nothing to claim.
    bool active_ = false;           ///< There has been a post since progress last found all done.
    bool in_burst_ = false;
    std::size_t unfinished_ = 0;
    List<Transfer, Completion> reporting_;

    const Process& peer_;
    const Imports& imports_;
    const MemoryDomain& memory_;
    int socket_;

    std::mutex mutex_; ///< Held for each copy by this side, and guards what follows.
    bool attended_ = false;
    std::unique_ptr<Backlog> backlog_; ///< Made on first use, since it is large.
};

} // namespace weft::uct::shm
