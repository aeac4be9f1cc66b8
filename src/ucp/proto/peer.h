// All that the protocols keep for one peer. The Endpoint adds what concerns the application.
#pragma once

#include "ucp/copy/engines.h"

namespace weft::ucp {

/// What a flush and a fence need to know of the one-sided operations that this side has begun.
struct RmaTracker {
    /// Keeps a failure for the first flush after its operation, unless that has one already.
    void note(Status status, std::uint64_t flushes_before = UINT64_MAX);
    /// The same for a read that the target has answered.
    void note_answer(Status status);
    /// Puts and atomics that were reported complete, and may not be at the target.
    bool has_unflushed_writes() const { return has_unconfirmed_writes || needs_flush; }

    bool has_unconfirmed_writes = false; ///< They went by the link.
    bool needs_flush = false; ///< To hear of a write that was reported complete and then failed.
    bool has_touched_devices = false; ///< Then not all writes are done in the link's order.
    Status failure = UCS_OK;          ///< For the next flush to have its turn.
    std::size_t reads = 0;            ///< Gets, fetches and flushes that the target has to answer.
    std::size_t copies = 0; ///< Operations that an engine is working on, but for the following.
    List<FlushOrder> device_copies; ///< Those between two devices, oldest first.
    SessionOp* burst = nullptr; ///< The latest of those, if it is an RmaOp that more might join.
    std::uint64_t flushes_begun = 0;
    std::uint64_t refusals = 0; ///< The target's answers that told of a write that had failed.
    Status last_refusal = UCS_OK;
    Session::Queue flushes; ///< Those that have left the session's queue and wait, oldest first.
};

struct Peer : SessionOwner {
    static Peer& of(const Session& session) { return static_cast<Peer&>(session.owner); }

    /// For the handler of an active message. Null if the application has closed it.
    virtual ucp_ep_h reply_ep() = 0;

    Session session;
    CopyEngines engines;
    RmaTracker rma;

protected:
    explicit Peer(WorkerBase& worker) : session(worker, *this) {}
    ~Peer() = default;
};

} // namespace weft::ucp
