// The receiving side of active messages.
#pragma once

#include "ucp/proto/recv_desc.h"

#include <bit>
#include <vector>

namespace weft::ucp {

/// At most one of the two functions is set.
struct AmHandler {
    bool exists() const { return function != nullptr || legacy_function != nullptr; }

    ucp_am_recv_callback_t function = nullptr;
    ucp_am_callback_t legacy_function = nullptr;
    void* argument = nullptr;
    unsigned flags = 0;
};

/// One worker's.
class AmHandlers final : RecvDesc::Listener {
public:
    /// `alignment` is of the payloads that handlers are given. Those that they keep join `held`.
    AmHandlers(std::size_t alignment, List<RecvDesc>& held)
        : alignment_(alignment == 0 ? 1 : alignment), held_(held)
    {
        require(std::has_single_bit(alignment_), "am_alignment must be a power of two");
    }

    void set(unsigned id, const AmHandler& handler)
    {
        require(id <= UINT16_MAX, "an active-message id must be at most 65535");
        by_id_.resize(std::max<std::size_t>(by_id_.size(), id + 1));
        by_id_[id] = handler;
    }

    void on_message(Session& session, const Arrival& arrival);

private:
    /// A copy, since a handler may set handlers.
    AmHandler get(unsigned id) const { return id < by_id_.size() ? by_id_[id] : AmHandler{}; }
    void on_arrived(RecvDesc& desc) override;
    void run(const AmHandler& handler, RecvDesc& desc);

    std::size_t alignment_;
    List<RecvDesc>& held_;
    std::vector<AmHandler> by_id_;
};

} // namespace weft::ucp
