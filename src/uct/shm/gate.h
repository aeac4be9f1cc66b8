// How a process takes back memory that its peer may be in the middle of copying.
//
// The side that copies first shows in its gate what it is about to touch, and only then checks that
// it may. So whoever withdraws a permission, and then sees another value in the gate, knows that no
// copy under that permission is left.
//
// A peer that is stopped inside the gate need not be waited for. The kernel stops a thread only
// between system calls, so its copy is either over or has yet to read its list of addresses. That
// list lies here, where the owner can make it invalid.
#pragma once

#include "uct/shm/process.h"

namespace weft::uct::shm {

/// One side's, in shared memory. All zeros to begin with.
class Gate {
public:
    /// Stands for memory that has no generation, and is promised until its owner closes the link.
    static constexpr std::uint64_t promised = 1;

    // For the side that copies. `may_copy` answers with a status.

    /// A copy that the peer must wait for. `target` is a generation, or `promised`.
    template <class Check>
    Status copy(const Process& peer, std::span<const Segment> segments, bool is_put,
                std::uint64_t target, Check may_copy)
    {
        Status status = may_copy(); // So that a stale key cannot keep the gate busy.
        for (bool is_due = status == UCS_OK; is_due; is_due = status != UCS_OK && tripwire() != 0) {
            tripwire().store(0, std::memory_order_relaxed);
            target_ = target;
            status = may_copy();
            status = status == UCS_OK ? peer.copy(segments, is_put, runs_) : status;
            target_.store(0, std::memory_order_release);
        }
        return status;
    }

    // For the owner of the memory.

    /// What the other side is touching, or 0.
    std::uint64_t target() const { return target_; }

    /// Makes a copy that has not begun fail. If it was meant for an earlier one, it is tried again.
    void trip()
    {
        std::atomic_ref(runs_.front().iov_base) = pointer_to(no_such_address);
        tripwire() = 1;
    }

private:
    static constexpr std::uint64_t no_such_address = std::uint64_t{1} << 63;

    std::atomic_ref<std::size_t> tripwire() { return std::atomic_ref(runs_.front().iov_len); }

    alignas(2 * cache_line) std::atomic<std::uint64_t> target_;
    RemoteRuns runs_;
};

} // namespace weft::uct::shm
