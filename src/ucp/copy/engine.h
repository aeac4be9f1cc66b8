// The ways to move the bytes of a rendezvous, a put or a get without the link.
#pragma once

#include "ucp/mem/remote_memory.h"
#include "ucp/session/session.h"

namespace weft::ucp {

enum class Direction : std::uint8_t { put, get };

constexpr uct::Rights right_for(Direction direction)
{
    return direction == Direction::put ? uct::may_write : uct::may_read;
}

/// Where a put or a get between two devices stands among the flushes of its session.
struct FlushOrder : Hook<FlushOrder> {
    std::uint64_t flushes_before = 0;
};

/// What an engine keeps for one copy.
struct CopyRecord : NonMovable {
    virtual ~CopyRecord() = default;
};

/// The copy between an operation's buffer and a peer's memory. That operation owns it, and its
/// on_complete hears of the end.
struct Copy : uct::Transfer, NonMovable {
    Copy(SessionOp& of_op, Direction way) : op(of_op), direction(way) {}
    ~Copy() { unlink(); }

    /// Makes it one segment: the first `length` bytes of the buffer, and as many at `remote`.
    void set_range(std::uint64_t remote, std::size_t length)
    {
        only_ = {address_of(op.request.buffer.run().data()), remote, length};
        segments = {&only_, 1};
    }

    SessionOp& op;
    const Direction direction;
    /// For one that the peer has asked for: it ends with uct::gpu::recalled if the SMs are taken.
    bool is_optional = false;
    // For the engine's check after the copy.
    const RemoteMemory* registered = nullptr; ///< The peer's region, or null for a promised buffer.
    std::uint64_t stamp = 0;                  ///< The session's, when the copy began.
    Traffic* counted_under = nullptr;         ///< For operations that join it.
    FlushOrder order;
    // For a copy that the peer may be asked to do.
    std::uint64_t sender = 0; ///< The peer's operation, in a rendezvous.
    std::unique_ptr<CopyRecord> delegation;

private:
    uct::Segment only_{};
};

/// Selection says which engine could do a copy. Whether it can depends also on the two buffers,
/// which only expose() and prepare() find out. After a false, the caller turns to another engine.
class CopyEngine {
public:
    /// Adds to `for_peer` what the peer needs in order to do the copy itself: a get where this side
    /// would put, or a put where it would get. It may be called again.
    virtual bool expose(Copy& copy, Descriptor& for_peer) = 0;
    /// Maps, imports or registers what this side needs in order to do the copy.
    virtual bool prepare(Copy& copy, RemoteMemory& remote) = 0;
    /// After prepare(). UCS_INPROGRESS: the operation will be told. Anything else is the outcome.
    /// A region must outlive the copy, and a promised buffer's record only this call.
    [[nodiscard]] virtual Status start(Copy& copy, RemoteMemory& remote) = 0;

    /// Adds a buffer's segments to a copy that is in progress, if that saves starting another.
    virtual bool extend(Copy&, RemoteMemory&, const Buffer&, std::span<const uct::Segment>)
    {
        return false;
    }
    /// What its bytes are counted under.
    virtual Traffic& traffic(const Copy& copy) const { return copy.op.session.traffic(); }

protected:
    ~CopyEngine() = default;
};

} // namespace weft::ucp
