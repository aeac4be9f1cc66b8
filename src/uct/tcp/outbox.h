// The bytes of one link that the kernel has not taken yet.
#pragma once

#include "ucs/containers/block_pool.h"

#include <sys/uio.h>

#include <atomic>
#include <vector>

namespace weft::uct::tcp {

/// A list of runs for sendmsg: copies in blocks of its own, and payloads where they lie.
/// Its owner locks around every call but sent().
class Outbox {
public:
    enum class Result { drained, blocked, broken };

    explicit Outbox(BlockPool& pool) : pool_(pool) {}

    /// Stays valid across other calls until commit, or the next reserve.
    std::byte* reserve(std::size_t length);
    void commit(std::size_t length);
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
    std::size_t unsent_runs() const { return runs_.size() - first_run_; }

private:
    struct Held {
        BlockPool::Block block;
        std::uint64_t needed_until;
    };

    void advance(std::size_t length);

    BlockPool& pool_;
    std::vector<iovec> runs_;
    std::size_t first_run_ = 0;
    std::vector<Held> blocks_; ///< The last is being filled.
    MutableBytes room_;
    bool is_filling_ = false;
    std::uint64_t queued_ = 0;
    std::atomic<std::uint64_t> sent_ = 0;
};

} // namespace weft::uct::tcp
