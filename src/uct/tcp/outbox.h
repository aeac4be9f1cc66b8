// The bytes of one link that the kernel has not taken yet.
#pragma once

#include "ucs/containers/block_pool.h"
#include "ucs/os/tls.h"

#include <sys/uio.h>

#include <atomic>
#include <vector>

namespace weft::uct::tcp {

/// A list of runs for sendmsg: copies in blocks of its own, and payloads where they lie.
/// Under TLS, payloads are encrypted as they are added, and copies gather until they fill a record
/// or are sent. Positions count what the socket carries, so queued() grows a little at that point.
/// Its owner locks around every call but sent(), and in the clear queued().
class Outbox {
public:
    /// Below this, a copy costs less than another run in the kernel's list.
    static constexpr std::size_t min_referenced = 2 * kib;

    enum class Result { drained, blocked, broken };

    /// `tls` may be null.
    Outbox(BlockPool& pool, TlsSession* tls)
        : pool_(pool), sealer_(tls != nullptr ? std::make_unique<Sealer>(*tls) : nullptr)
    {}

    /// Stays valid across other calls until commit, or the next reserve.
    std::byte* reserve(std::size_t length);
    void commit(std::size_t length);
    /// Straight after a commit it needs no memory, except under TLS.
    void refer_to(Bytes payload);

    Result send(int socket);

    /// Takes a copy of what it still refers to within `region`.
    void detach_from(Bytes region);
    void release_blocks();
    void clear();

    /// Positions in the stream.
    std::uint64_t queued() const { return queued_; }
    std::uint64_t sent() const { return sent_.load(std::memory_order_acquire); }
    std::size_t unsent_bytes() const { return queued_ - sent(); }
    /// How much of the first `position` bytes the peer can read, which under TLS is whole records.
    /// The position never goes back.
    std::uint64_t readable_within(std::uint64_t position)
    {
        return sealer_ ? sealer_->last_end_within(position) : position;
    }
    std::size_t unsent_runs() const { return runs_.size() - first_run_; }

private:
    struct Held {
        BlockPool::Block block;
        std::uint64_t needed_until;
    };

    struct Sealer {
        explicit Sealer(TlsSession& session) : tls(session) {}
        std::uint64_t last_end_within(std::uint64_t position);

        TlsSession& tls;
        BlockPool::Block block;
        MutableBytes gathered;           ///< In that block. More may be committed after it.
        std::vector<std::uint64_t> ends; ///< Of what was sealed together.
        std::uint64_t last_end = 0;
        bool has_failed = false;
    };

    void make_room(std::size_t length);
    void append(std::size_t length);
    std::byte* reserve_to_gather(std::size_t length);
    void make_room_to_seal(std::size_t length);
    void seal(Bytes plain);
    void seal_gathered();
    void advance(std::size_t length);

    BlockPool& pool_;
    std::unique_ptr<Sealer> sealer_;
    std::vector<iovec> runs_;
    std::size_t first_run_ = 0;
    std::vector<Held> blocks_; ///< The last is being filled.
    MutableBytes room_;
    bool is_filling_ = false;
    std::uint64_t queued_ = 0;
    std::atomic<std::uint64_t> sent_ = 0;
};

} // namespace weft::uct::tcp
