// Flush and fence.
//
// Both take their turn in the session's queue, wait there for the copy engines, and then ask the
// target to confirm whatever went by the link. Its answers come in order, so the confirmation also
// follows the data of earlier gets. A fence stays at the head of the queue until then. Neither
// waits for a rendezvous, which may be matched much later or never.
//
// A busy GPU can keep a copy waiting for milliseconds, and then runs all that it has been given. So
// a flush waits for earlier copies between devices out of the queue, and later ones go ahead.
#pragma once

#include "ucp/proto/peer.h"

namespace weft::ucp {

class Flush final : public SessionOp {
public:
    enum class Kind : std::uint8_t { flush, fence };
    enum class State : std::uint8_t {
        queued,
        awaiting_fin, ///< It counts in RmaTracker::reads, so that a later flush waits for it too.
        departing     ///< It stays in RmaTracker::flushes until the copies before it have ended.
    };

    static void post(Request& request, Peer& peer, Kind kind = Kind::flush)
    {
        peer.session.submit(request.become<Flush>(peer, kind));
    }

    /// Ends the flushes whose copies have ended. Runs callbacks.
    static void end_due(RmaTracker& rma);

    Flush(Request& owner, Peer& peer, Kind kind)
        : SessionOp(owner, peer.session), rma_(peer.rma), kind_(kind)
    {}
    ~Flush() override;

    State state() const { return state_; }
    bool advance() override;
    bool on_fin(const Fin& fin) override;

private:
    friend RmaTracker;

    void take_turn();
    bool is_due() const;
    void depart();
    bool needs_confirmation() const;
    bool ask_for_confirmation();

    RmaTracker& rma_;
    const Kind kind_;
    State state_ = State::queued;
    bool is_confirmed_ = false;
    Status failure_ = UCS_OK; ///< The first of the operations since the flush before it.
    std::uint64_t flushes_before_ = 0;
};

} // namespace weft::ucp
