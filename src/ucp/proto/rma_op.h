// A put or a get of any number of segments within one region. A single operation is a list of one.
// A burst of them between two devices is one list too, which later operations join.
#pragma once

#include "ucp/proto/remote_access.h"

namespace weft::ucp {

/// Part of a list, which keeps the whole alive.
struct SegmentList {
    std::shared_ptr<const void> owner;
    std::span<const uct::Segment> segments;
};

class RmaOp final : public RemoteAccess {
public:
    /// Moves all of a request's open buffer, which is not empty, and finishes the request.
    /// The buffer lies at `address` in one piece, unless it is a list.
    static void post(Request& request, Peer& peer, RemoteKey& key, std::uint64_t address,
                     Direction direction, uct::Hint urgency, SegmentList list = {});

    RmaOp(Request& owner, Peer& peer, RemoteKey& key, std::uint64_t address, Direction direction,
          uct::Hint urgency, SegmentList list = {})
        : RemoteAccess(owner, peer, key, address, direction, urgency), list_(std::move(list))
    {}

    void on_complete(Status status) override;
    void abort(Status status) override { on_complete(status); }
    bool prefetch() override;

private:
    bool start() override;
    bool send() override;
    Table::Range choose();
    bool prepare(Engine engine);
    CopyEngine& engine() const { return *Peer::of(session).engines[engine_]; }
    void write_behind();
    void send_instead(Protocol protocol);
    void stage_instead();
    void count_under(Traffic& traffic) const
    {
        traffic.count_outgoing(request.protocol, request.buffer.length(),
                               std::max<std::size_t>(list_.segments.size(), 1));
    }
    bool try_join(Request& member, const RemoteKey& key, Direction direction,
                  std::span<const uct::Segment> segments);

    SegmentList list_;         ///< Empty for a single put or get.
    BlockPool::Block payload_; ///< If it writes behind.
    std::size_t asked_ = 0;    ///< How many bytes of a get.
    List<Request, Queued> members_;
    DataSender data_{*this};
};

} // namespace weft::ucp
