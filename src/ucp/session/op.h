// An operation that involves a peer. Each kind is a state machine, and its destructor is its
// clean-up: that runs exactly once, whether the operation succeeds, fails or is cancelled.
#pragma once

#include "ucp/session/request.h"
#include "ucs/containers/received_ranges.h"

namespace weft::ucp {

/// The kind of list for the operations that a session's failure will end.
struct Active;

/// It lies within its request: see Request::become. As a uct::Completion it calls on_complete.
class SessionOp : public uct::Completion, public Hook<Queued>, public Hook<Active>, NonMovable {
public:
    virtual ~SessionOp();

    /// Sends what it can now. True: it has finished, or waits for something else. False: it is
    /// blocked, and so is all that is queued behind it, until the session is resumed.
    virtual bool advance() { return true; }
    /// What it was waiting for is over: a copy, or its last message's departure.
    /// By default that ends it.
    virtual void on_complete(Status status);
    /// Its session has failed or is being closed.
    virtual void abort(Status status);
    /// As weft_send_cancel.
    virtual Status cancel() { return UCS_ERR_BUSY; }
    /// While it is queued: starts staging its device memory. True if all of that is under way.
    virtual bool prefetch() { return false; }

    // The peer's messages. False if one is wrong in the present state, which fails the session.
    virtual bool on_rtr(const Rtr& /*rtr*/, Bytes /*descriptor*/) { return false; }
    virtual bool on_fin(const Fin& /*fin*/) { return false; }
    /// Whether `data` may bring the `info.length` bytes of its request.
    virtual bool takes_data() const { return false; }
    /// Whether `copy` may ask for bytes of its request's buffer.
    virtual bool lends_buffer() const { return false; }

    /// By which the peer names it. It is given on first use.
    std::uint64_t id();
    /// For when only its device copies are left. Its ID stays taken.
    void stop_taking_messages();
    bool takes_messages() const { return takes_messages_; }
    /// Calls on_complete once all that was sent on the session has left, perhaps at once.
    void await_departure();

    /// How many bytes `data` has yet to announce.
    std::size_t unannounced() const { return request.info.length - received - placed; }

    Request& request;
    Session& session;
    std::size_t received = 0; ///< By `data`, or refused by the peer.
    std::size_t placed = 0;   ///< Other threads are writing so many, so it must not end yet.
    ReceivedRanges ranges;    ///< Of `data`, for as long as the result is good.

protected:
    SessionOp(Request& owner, Session& with, uct::Hint urgency = uct::Hint::more);

    /// For advance() after a failure to send: UCS_ERR_NO_RESOURCE blocks it, and any other ends it.
    bool end_unless_blocked(Status status);
    /// For cancel() while nothing of it has left.
    Status cancel_unsent();

private:
    std::uint64_t id_ = 0;
    bool takes_messages_ = true;

public:
    const uct::Hint hint; ///< For all that it sends or copies.
};

} // namespace weft::ucp
