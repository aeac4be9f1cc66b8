// A sender's permission to copy into the device buffers of one endpoint's receives.
//
// Nothing can recall a copy that another process has on its GPU. So when the endpoint fails or is
// closed, the grant is withdrawn, and those receives stay in progress until the sender's copies
// have finished or it has died. Nothing else waits: not the close, and not the worker.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

class WriteGrant : public Hook<WriteGrant>, NonMovable {
public:
    explicit WriteGrant(Endpoint& endpoint);
    ~WriteGrant() { unlink(); }

    /// The endpoint's, which is made when it is first needed.
    static WriteGrant& of(Endpoint& endpoint);

    uct::RegionName name() const { return region_->key().name; }

    /// Lets the peer start no more writes. If some are under way, it takes the receives that they
    /// may be for out of the endpoint's active requests, to finish them later with `result`.
    void withdraw(Status result);
    bool is_draining() const { return is_linked(); }
    /// False while it is draining. Runs callbacks.
    bool try_finish_receives();

    /// Calls attention to the worker's endpoints whose receives can now finish.
    static void attend_to_drained(Worker& worker);

private:
    uct::gpu::Importers& importers() const;
    bool watch_writes();

    Endpoint& endpoint_;
    std::unique_ptr<uct::Region> region_; ///< It has no bytes: peers check only its generation.
    List<Request::Tie, Active> receives_;
    Status result_ = UCS_OK;
    std::atomic<bool> has_drained_ = false;
    Ticker ticker_;
};

} // namespace weft::ucp
