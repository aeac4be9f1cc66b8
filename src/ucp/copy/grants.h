// The permissions under which one peer's GPU touches this side's buffers.
//
// Nothing can recall a copy that another process has on its GPU. So the peer counts each under a
// grant, and starts none once that has been withdrawn. When the session fails, the operations that
// it may be copying for stay in progress until its copies have finished or it has died. Nothing
// else waits: not the close, and not the worker.
#pragma once

#include "ucp/copy/engine.h"

namespace weft::ucp {

class Grants : NonMovable {
public:
    enum Kind : std::uint8_t {
        lasting,  ///< Until the session fails.
        revocable ///< Until revoke() too.
    };

    /// The copy is covered until it is unlinked or destroyed. It may be called again.
    uct::RegionName cover(Copy& copy, Kind kind);

    // Only after a revocable grant has been given.
    /// Whether the peer has copies under way with it.
    bool is_revocable_in_use() const { return state_->is_in_use(revocable); }
    /// Ends it. True if the peer has no copy left under it, and then cover() gives a new one.
    bool revoke();

    /// For a session that has failed. The operations that the peer's GPU may still be copying for
    /// leave its active ones, to be ended with `result` by drain().
    void withdraw(Status result);
    bool is_draining() const { return state_ && state_->result != UCS_OK; }
    /// UCS_INPROGRESS while the peer's GPU may be copying. Otherwise it ends those operations,
    /// which runs callbacks, and returns their result.
    Status drain();

private:
    struct State {
        explicit State(Session& of_session);
        bool is_in_use(Kind kind) const { return importers.may_write(*regions[kind]); }
        bool is_in_use() const { return is_in_use(lasting) || is_in_use(revocable); }

        Session& session;
        uct::gpu::Importers& importers;
        /// By kind. They have no bytes: peers check only their generations.
        std::array<std::unique_ptr<uct::Region>, 2> regions;
        List<Copy, uct::Completion> covered;
        Status result = UCS_OK;
        std::atomic<bool> has_drained = false;
        Ticker ticker; ///< Watches the peer's copies, so that the worker may sleep meanwhile.
    };

    std::unique_ptr<State> state_; ///< Once the peer has been asked to copy.
};

} // namespace weft::ucp
