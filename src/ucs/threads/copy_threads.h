// Threads of the pool that join in a copy, which their owner could also finish alone.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/threads/thread_pool.h"

namespace weft {

class CopyThreads : NonMovable {
public:
    /// Copies one chunk, unless none is left to claim. It is told which of the threads it is on.
    using CopyChunk = std::function<bool(unsigned thread)>;

    /// The least for which any are ever called.
    static constexpr std::size_t bytes_for_each = 256 * kib;

    /// Where they come from, and how many.
    struct Source {
        std::shared_ptr<ThreadPool> pool;
        std::uint64_t setting; ///< As ThreadPool::offer takes it.

        /// A shorter copy is over before a thread has woken. Threads that were asked for by number
        /// join in sooner.
        bool is_worth(std::size_t bytes) const
        {
            return bytes >= bytes_for_each && setting != 0 &&
                   (bytes >= 2 * mib || setting <= ThreadPool::max_threads);
        }
        bool has_any_for(std::size_t bytes) const
        {
            return is_worth(bytes) && pool->offer(setting) != 0;
        }
    };

    /// `source` must outlive it.
    CopyThreads(const Source& source, CopyChunk copy_chunk)
        : source_(source), copy_chunk_(std::move(copy_chunk))
    {}

    /// Wakes as many as so many bytes are worth and the pool offers. For one thread at a time.
    /// Returns whether there are any.
    bool call(std::size_t bytes) noexcept;
    std::uint64_t chunks_copied() const { return chunks_; }

private:
    bool step(unsigned thread);

    const Source& source_;
    CopyChunk copy_chunk_;
    std::atomic<unsigned> offered_ = 0;
    std::atomic<unsigned> working_ = 0; ///< A bit for each.
    alignas(cache_line) std::atomic<std::uint64_t> chunks_ = 0;
    std::array<std::unique_ptr<ThreadPool::Task>, ThreadPool::max_threads> tasks_;
};

} // namespace weft
