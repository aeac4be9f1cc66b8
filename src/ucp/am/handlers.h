// The application's active-message handlers.
#pragma once

#include "ucp/core/boundary.h"

#include <bit>
#include <vector>

namespace weft::ucp {

/// At most one of the two functions is set.
struct AmHandler {
    ucp_am_recv_callback_t function = nullptr;
    ucp_am_callback_t legacy_function = nullptr;
    void* argument = nullptr;
    unsigned flags = 0;
};

class AmHandlers {
public:
    explicit AmHandlers(std::size_t alignment) : alignment_(alignment == 0 ? 1 : alignment)
    {
        require(std::has_single_bit(alignment_), "am_alignment must be a power of two");
    }

    /// Of the payloads that handlers are given.
    std::size_t alignment() const { return alignment_; }

    void set(unsigned id, const AmHandler& handler)
    {
        require(id <= UINT16_MAX, "an active-message id must be at most 65535");
        by_id_.resize(std::max<std::size_t>(by_id_.size(), id + 1));
        by_id_[id] = handler;
    }

    /// A copy, since a handler may set handlers.
    AmHandler get(unsigned id) const { return id < by_id_.size() ? by_id_[id] : AmHandler{}; }

private:
    std::size_t alignment_;
    std::vector<AmHandler> by_id_;
};

} // namespace weft::ucp
