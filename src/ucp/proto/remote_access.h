// What the initiator's side of puts, gets and atomics has in common.
#pragma once

#include "ucp/copy/streamed.h"
#include "ucp/proto/peer.h"

namespace weft::ucp {

class RemoteAccess : public SessionOp {
public:
    enum class State : std::uint8_t {
        queued,
        copying,       ///< By an engine. If that loses its permission or the peer refuses, sending
                       ///< follows.
        sending,       ///< To the target's worker.
        departing,     ///< A write is complete when it has left.
        awaiting_reply ///< A read. It counts in RmaTracker::reads.
    };

    /// A failure that comes after the call has returned is also the next flush's.
    ~RemoteAccess() override;

    State state() const { return state_; }
    bool advance() final;
    bool on_fin(const Fin& fin) final;
    bool takes_data() const final;

protected:
    /// A read's answer lands in the request's buffer.
    RemoteAccess(Request& owner, Peer& peer, RemoteKey& key, std::uint64_t address,
                 Direction direction, uct::Hint urgency);

    /// Chooses the protocol, once the key is open, and starts it. As advance().
    virtual bool start() = 0;
    /// Sends what is left to the target's worker. False if it is blocked.
    virtual bool send() = 0;

    /// Turns to send(), and then waits for the reply or the departure.
    bool start_sending();
    /// Enters State::copying, and runs `begin`, which returns what CopyEngine::start does.
    template <class Begin>
    void start_copying(Begin begin)
    {
        state_ = State::copying;
        counts_as_copy_ = true;
        if (engine_ == Engine::gpu_ipc) {
            copy().order.flushes_before = tracker().flushes_begun;
            tracker().device_copies.push_back(copy().order);
        } else {
            ++tracker().copies;
        }
        if (const Status status = begin(); status != UCS_INPROGRESS) {
            on_complete(status);
        }
    }

    /// An adapter completes a write only after a round trip, which a short one need not wait for.
    /// An internal copy of the operation goes on in its place, and a flush reports its failure.
    bool may_write_behind() const;

    /// Holding takes two atomic instructions, so a copy that a mover has taken does without.
    void hold_key()
    {
        if (!std::exchange(holds_key_, true)) {
            key_->hold();
        }
    }

    bool reads() const { return direction_ == Direction::get; }
    Copy& copy() { return copy_.get(session.worker.blocks, *this, direction_); }
    RmaTracker& tracker() const { return Peer::of(session).rma; }

    State state_ = State::queued;
    const Direction direction_;
    Engine engine_ = Engine::streamed;
    bool holds_key_ = false;
    /// In the RmaTracker, from the start of a copy until it or what replaces it has been done.
    bool counts_as_copy_ = false;
    RemoteKey* const key_; ///< Once the call that posted it has returned, only if `holds_key_`.
    const std::uint64_t address_;
    Pooled<Copy> copy_;

private:
    bool is_device_copy() const { return counts_as_copy_ && (*copy_).order.is_linked(); }
    void note_failure();
    void stop_counting_as_copy();
};

} // namespace weft::ucp
