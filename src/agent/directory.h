// Who has which regions: this agent and its peers.
#pragma once

#include "agent/plan.h"

#include <mutex>

namespace weft::agent::detail {

/// Any thread may call it. It takes no other lock while it holds its own.
class Directory : NonMovable {
public:
    /// `on_departure` is called after a peer or a region has been marked as gone.
    Directory(const Identity& identity, std::vector<std::string> addresses,
              std::function<void()> on_departure);

    const std::shared_ptr<Peer>& self() const { return self_; }

    /// Gives the region its owner and its id.
    void add(const std::shared_ptr<Area>& area);
    void remove(Area& area);

    std::string metadata() const;
    /// Adds an agent, or brings its regions up to date, and returns the peer that then has its
    /// name. If that is of another life, nothing has changed: only `replaced` gives up its name.
    std::shared_ptr<const Peer> add_peer(const std::shared_ptr<Peer>& told, const Peer* replaced);
    /// Does nothing if the peer is gone already.
    void remove_peer(const Peer& peer);
    std::vector<std::string> peer_names() const;
    /// A peer, or this agent. Throws if there is none of that name.
    std::shared_ptr<const Peer> find(std::string_view name) const;
    std::vector<RegionInfo> regions(std::string_view owner) const;

    std::shared_ptr<Listing> prepare(std::string_view owner, Kind kind,
                                     std::span<const Descriptor> descriptors) const;
    std::shared_ptr<Listing> prepare(const RegionInfo& region,
                                     std::span<const Descriptor> descriptors) const;

private:
    const std::shared_ptr<Peer>& find_locked(std::string_view name) const;
    std::shared_ptr<Listing> start_listing(std::string_view owner, Kind kind,
                                           std::size_t size) const;

    const std::shared_ptr<Peer> self_;
    const std::function<void()> on_departure_;

    mutable std::mutex mutex_;
    std::map<std::string, std::shared_ptr<Peer>, std::less<>> peers_;
    std::uint64_t last_id_;
};

} // namespace weft::agent::detail
