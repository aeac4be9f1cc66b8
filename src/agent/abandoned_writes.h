// The connections that ended with writes unconfirmed.
//
// The peer may not have read all that such a connection carried, as when it is stopped. Those
// bytes would land on top of a later transfer's. So before any worker starts another transfer with
// that peer, it has the peer end the old connection too, with a fence.
#pragma once

#include "agent/protocol.h"
#include "agent/recent_map.h"

#include <atomic>
#include <mutex>

namespace weft::agent::detail {

/// Any thread may call it. It takes no other lock while it holds its own.
class AbandonedWrites : NonMovable {
public:
    /// For each worker of this agent that has one, the serial of the latest such connection.
    using Serials = std::map<std::uint64_t, std::uint64_t>;

    void add(std::uint64_t peer_incarnation, const ConnectionId& connection)
    {
        const std::lock_guard held(mutex_);
        std::uint64_t& serial = by_peer_[peer_incarnation][connection.origin.worker];
        serial = std::max(serial, connection.serial);
        ++version_;
    }

    /// Counts the calls of add(), so that a connection can see without the lock that nothing is
    /// new.
    std::uint64_t version() const { return version_; }

    Serials of(std::uint64_t peer_incarnation)
    {
        const std::lock_guard held(mutex_);
        return by_peer_[peer_incarnation];
    }

private:
    std::atomic<std::uint64_t> version_ = 0;
    std::mutex mutex_;
    RecentMap<std::uint64_t, Serials> by_peer_;
};

} // namespace weft::agent::detail
