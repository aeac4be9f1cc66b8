// The loads and stores of a copy to or from a peer's mapped memory.
#pragma once

#include "ucp/mem/remote_memory.h"
#include "ucs/threads/copy_threads.h"

namespace weft::ucp {

/// False if the region has been unmapped. The end of each segment of a put is written last.
[[nodiscard]] bool copy_mapped(std::span<const uct::Segment> segments, const RemoteMemory& remote,
                               bool is_get);

/// The same, shared with copy threads. None of them is at it any more when a call returns.
class ThreadedMappedCopy {
public:
    explicit ThreadedMappedCopy(const CopyThreads::Source& source)
        : threads_(source, [this](unsigned /*thread*/) { return copy_chunk(); })
    {}

    [[nodiscard]] bool copy(std::span<const uct::Segment> segments, std::size_t length,
                            const RemoteMemory& remote, bool is_get);
    const CopyThreads& threads() const { return threads_; }

private:
    bool copy_chunk();

    const RemoteMemory* remote_ = nullptr;
    bool is_get_ = false;
    std::atomic<bool> has_failed_ = false;

    SpinLock mutex_; ///< Held to claim a chunk.
    std::span<const uct::Segment> unclaimed_;
    std::size_t claimed_of_first_ = 0;
    std::atomic<bool> has_unclaimed_ = false;
    std::atomic<unsigned> copying_ = 0;

    CopyThreads threads_;
};

} // namespace weft::ucp
