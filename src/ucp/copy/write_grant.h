// A sender's permission to copy into the device buffers of one session's receives.
//
// Nothing can recall a copy that another process has on its GPU. So when the session fails or is
// closed, the grant is withdrawn, and those receives stay in progress until the sender's copies
// have finished or it has died. Nothing else waits: not the close, and not the worker.
#pragma once

#include "ucp/copy/engine.h"

namespace weft::ucp {

class WriteGrant : NonMovable {
public:
    explicit WriteGrant(Session& session);

    /// The peer may write the copy's buffer from now on, by quoting the name that this returns.
    uct::RegionName cover(Copy& copy);

    // As GpuIpcEngine's functions.
    void withdraw(Status result);
    bool is_draining() const { return result_ != UCS_OK; }
    Status drain();

private:
    uct::gpu::Importers& importers() const;
    bool watch_writes();

    Session& session_;
    std::unique_ptr<uct::Region> region_; ///< It has no bytes: peers check only its generation.
    List<Copy, uct::Completion> covered_;
    Status result_ = UCS_OK;
    std::atomic<bool> has_drained_ = false;
    Ticker ticker_;
};

} // namespace weft::ucp
