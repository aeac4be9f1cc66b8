// An atomic operation on a word of a peer's host memory.
#pragma once

#include "ucp/proto/remote_access.h"

namespace weft::ucp {

class AtomicOp final : public RemoteAccess {
public:
    /// It fetches the old value into the request's buffer, unless that is empty.
    AtomicOp(Request& owner, Peer& peer, RemoteKey& key, std::uint64_t address,
             const AtomicOperation& atomic, uct::Hint urgency)
        : RemoteAccess(owner, peer, key, address,
                       owner.buffer.length() != 0 ? Direction::get : Direction::put, urgency),
          atomic_(atomic)
    {}

private:
    bool start() override;
    bool send() override;
    Protocol choose() const;
    void offload();

    const AtomicOperation atomic_;
};

} // namespace weft::ucp
