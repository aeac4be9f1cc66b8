// The sender's half of the pipeline for device memory.
//
// A payload is copied to pinned fragments a few at a time, ahead of the link, and so are those of
// the operations queued behind it. What is staged is only a cache: when fragments run short, those
// of a stalled session are taken, and it stages them again. The receiver's half is Buffer::unpack.
#pragma once

#include "ucp/session/session.h"

namespace weft::ucp {

/// The slices that follow the position of an operation's buffer, in order.
class StagedSlices : uct::Completion, NonMovable {
public:
    explicit StagedSlices(SessionOp& op) : op_(op) {}
    ~StagedSlices();

    /// The next bytes, in host memory: all that are left, or a fragment's worth. Null if the
    /// operation must wait, in which case its session will be resumed.
    const uct::gpu::Slice* next();
    /// What next() has just given.
    const uct::gpu::Slice& front() const { return slices_.front(); }
    /// Moves past the first `length` of them. `are_referenced`: the link may still refer to them.
    void consume(std::size_t length, bool are_referenced);
    /// Returns whether all of the buffer is now staged. Only one whose turn it is may evict.
    bool top_up(bool is_its_turn);

private:
    void download(uct::gpu::Slice& slice, std::size_t position);
    void pop();
    void clear();

    SessionOp& op_;
    std::size_t count_ = 0;
    std::size_t bytes_ = 0;
    std::array<uct::gpu::Slice, 4> slices_{};
};

} // namespace weft::ucp
