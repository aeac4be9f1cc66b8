// Cross-process gets from a peer that is too busy to help.
//
// They wait for the next progress call, so that this side's own sends leave first, and all that are
// waiting then share one system call.
#pragma once

#include "uct/shm/process.h"

#include <functional>

namespace weft::uct::shm {

class SoloGets {
public:
    using Copy = std::function<Status(std::span<const Segment>)>;

    bool is_empty() const { return waiting_.empty(); }
    /// Of one segment, which its owner has promised.
    void add(Transfer& transfer) { waiting_.push_back(transfer); }
    /// Makes one system call. Transfers that end move to `finished`, marked as Chunker does.
    void copy_some(const Copy& copy, List<Transfer, Completion>& finished);
    void forget_all();

private:
    List<Transfer, Completion> waiting_;
    std::size_t copied_ = 0; ///< Of the first.
};

} // namespace weft::uct::shm
