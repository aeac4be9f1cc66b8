// Staging without the processors' copies. Where the receiver can map the sender's pinned fragments,
// the sender sends references to them instead of their bytes, and the receiver's device reads them
// in place.
#pragma once

#include "ucp/mem/descriptor.h"
#include "ucp/session/session.h"

namespace weft::ucp {

/// Both halves, for one peer.
class SharedFragments {
public:
    enum class Outcome { sent, must_wait, not_possible };

    /// For an RTS: describes the fragments that would stage the operation's buffer.
    static void expose(const SessionOp& op, Descriptor& for_peer);
    /// Sends a reference to a slice, whose fragment is kept until the peer releases it.
    Outcome try_send(SessionOp& op, const DataHeader& header, const uct::gpu::Slice& slice);
    bool is_referenced_for(const SessionOp& op) const;
    /// An operation that has sent all its payload hears on_complete with its last release.
    bool on_release(const FragRelease& release);
    /// For an operation that ends early.
    void forget(const SessionOp& op);

    /// For the receiver of an RTS: whether it can take references to the sender's fragments.
    bool import(const Session& session, const Descriptor& from_peer);
    bool on_ref(Session& session, const StagingFragRef& ref);

private:
    struct SentRef {
        std::uint64_t ticket;
        uct::gpu::Fragment* fragment;
        SessionOp* op;
    };
    /// One of the peer's areas of fragments.
    struct Area {
        std::uint64_t generation;
        MutableBytes bytes;
        std::shared_ptr<const void> owner;
    };

    const Area* find_area(std::uint64_t generation) const;

    std::vector<SentRef> sent_;
    std::uint64_t last_ticket_ = 0;
    std::vector<Area> areas_;
};

} // namespace weft::ucp
