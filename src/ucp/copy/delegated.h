// Copies between two devices that the peer's worker does, since this side cannot import its memory.
//
// A copy is cut into pieces, each one `copy` message. The memory that a piece names is the caller's
// own buffer if the peer can import that. Otherwise it is room in this side's device fragments,
// with a local copy before a put or after a get. served_copy.h is the peer's half.
#pragma once

#include "ucp/copy/grants.h"
#include "ucs/containers/id_table.h"

namespace weft::ucp {

/// After a failure other than UCS_ERR_INVALID_ADDR, nothing of the copy is under way, and its
/// operation can move all of the bytes in another way.
class DelegatedEngine final : public CopyEngine, NonMovable {
public:
    DelegatedEngine(Grants& grants, CopyEngine& gpu_ipc);
    ~DelegatedEngine();

    /// For selection: what the owner of `remote` would do for an operation's buffer.
    PeerCopy offer(const SessionOp& op, const RemoteMemory& remote) const;

    /// Says that this side copies the buffer for a peer that asks.
    bool expose(Copy& copy, Descriptor& for_peer) override;
    bool prepare(Copy& copy, RemoteMemory& remote) override;
    Status start(Copy& copy, RemoteMemory& remote) override;
    Traffic& traffic(const Copy& copy) const override { return gpu_ipc_.traffic(copy); }

    // These may run callbacks.
    bool on_done(const CopyDone& done);
    /// For deferred work: ends the waits that have lasted too long.
    void check_waits()
    {
        if (state_) {
            check_waits_now();
        }
    }

private:
    struct Cursor;
    struct Piece;
    struct Delegation;
    struct Line;
    struct State;

    Line& line_for(const Copy& copy);
    bool add_piece(Delegation& whole);
    void fill(Line& line);
    void ask(Piece& piece);
    static void copy_locally(Piece& piece);
    void on_copied_locally(Piece& piece);
    void end_piece(Piece& piece, Status status);
    void wake_after(Clock::duration delay);
    void check_waits_now();

    Grants& grants_;
    CopyEngine& gpu_ipc_;
    std::unique_ptr<State> state_; ///< From the first copy.
};

} // namespace weft::ucp
