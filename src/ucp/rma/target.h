// One-sided operations that the target's worker does for the initiator. Each access is checked
// against the target's own record of the region, which stays registered while it lasts.
#pragma once

#include "ucp/copy/placements.h"
#include "ucp/copy/streamed.h"

namespace weft::ucp {

/// For one peer. A function that returns false has found its message malformed.
class RmaTarget {
public:
    explicit RmaTarget(Session& session) : session_(session) {}

    bool on_put(const PutHeader& header, Bytes payload);
    /// As uct::Sink's two calls for a bulk message. The first is empty if the put is refused.
    MutableBytes place_put(const uct::Bulk& bulk);
    bool on_put_landed(const uct::Bulk& bulk, std::size_t length);
    /// As uct::Sink's place and on_placed.
    uct::Placement place_put_ahead(const uct::Bulk& bulk, Placements& placements) const;
    void on_put_placed(const uct::Bulk& bulk, std::size_t length, Placements& placements);

    bool on_get(const GetRequest& get);
    bool on_atomic(const AtomicRequest& atomic);
    bool on_flush(const FlushRequest& flush);

private:
    using Pin = uct::MemoryDomain::Pin;

    bool admits_write(const Pin& held);
    void note_put(const PutHeader& header, const Buffer& target, std::size_t length);

    Session& session_;
    Status refusal_ = UCS_OK; ///< For the peer's next flush.
    bool has_unfinished_uploads_ = false;
    bool has_placed_ = false; ///< Bytes that `landing_` knows nothing of.
    Pin landing_pin_;         ///< From place_put to on_put_landed.
    Buffer landing_;
};

} // namespace weft::ucp
