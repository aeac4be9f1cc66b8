// Flush and fence.
//
// Both take their turn in the session's queue, wait there for the copy engines, and then ask the
// target to confirm whatever went by the link. Its answers come in order, so the confirmation also
// follows the data of earlier gets. A fence stays at the head of the queue until then. Neither
// waits for a rendezvous, which may be matched much later or never.
#pragma once

#include "ucp/proto/peer.h"

namespace weft::ucp {

class Flush final : public SessionOp {
public:
    enum class Kind : std::uint8_t { flush, fence };
    enum class State : std::uint8_t {
        queued,
        awaiting_fin, ///< It counts in RmaTracker::reads, so that a later flush waits for it too.
        departing
    };

    static void post(Request& request, Peer& peer, Kind kind = Kind::flush)
    {
        peer.session.submit(request.become<Flush>(peer, kind));
    }

    Flush(Request& owner, Peer& peer, Kind kind)
        : SessionOp(owner, peer.session), rma_(peer.rma), kind_(kind)
    {}
    ~Flush() override { rma_.reads -= state_ == State::awaiting_fin ? 1 : 0; }

    State state() const { return state_; }
    bool advance() override;
    bool on_fin(const Fin& fin) override;

private:
    bool needs_confirmation() const;
    bool ask_for_confirmation();

    RmaTracker& rma_;
    const Kind kind_;
    State state_ = State::queued;
};

} // namespace weft::ucp
