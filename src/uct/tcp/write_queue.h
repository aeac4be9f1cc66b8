// The bytes for one socket that the kernel has not taken yet.
#pragma once

#include "ucs/containers/block_pool.h"

#include <sys/uio.h>

#include <atomic>
#include <vector>

namespace weft::uct::tcp {

enum class WriteResult { drained, blocked, broken };

/// A list of runs for sendmsg: copies in blocks of its own, and payloads where they lie.
/// Its owner locks around every call but sent().
class WriteQueue {
public:
    explicit WriteQueue(BlockPool& pool) : pool_(pool) {}

    BlockPool& pool() const { return pool_; }

    /// After it, two runs can be added without memory, if together they copy no more than `length`.
    void make_room(std::size_t length)
    {
        if (room_.size() < length || runs_.capacity() < runs_.size() + 2) [[unlikely]] {
            grow(length);
        }
    }
    /// Where the next copy goes. It lasts until release_blocks().
    std::byte* room() const { return room_.data(); }
    /// Adds what has been written there.
    [[gnu::always_inline]] void append(std::size_t length)
    {
        if (unsent_runs() != 0 &&
            address_of(runs_.back().iov_base) + runs_.back().iov_len == address_of(room()) &&
            room() != blocks_.back().block.get()) {
            runs_.back().iov_len += length;
        } else {
            runs_.push_back({room(), length});
        }
        room_ = room_.subspan(length);
        blocks_.back().needed_until = queued_ += length;
    }
    void refer_to(Bytes payload);

    WriteResult send(int socket);

    /// Takes a copy of what it still refers to within `region`.
    void detach_from(Bytes region);
    void release_blocks();
    void clear();

    /// Positions in the socket's bytes.
    std::uint64_t queued() const { return queued_; }
    std::uint64_t sent() const { return sent_.load(std::memory_order_acquire); }
    std::size_t unsent_runs() const { return runs_.size() - first_run_; }

private:
    struct Held {
        BlockPool::Block block;
        std::uint64_t needed_until;
    };

    void grow(std::size_t length);
    void advance(std::size_t length);

    BlockPool& pool_;
    std::vector<iovec> runs_;
    std::size_t first_run_ = 0;
    std::vector<Held> blocks_; ///< The last is being filled.
    MutableBytes room_;
    std::uint64_t queued_ = 0;
    std::atomic<std::uint64_t> sent_ = 0;
};

} // namespace weft::uct::tcp
