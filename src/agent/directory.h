// The regions of this agent and of its peers, by the agent's name.
#pragma once

#include "agent/plan.h"

#include <mutex>

namespace weft::agent::detail {

/// Any thread may call it. It takes no other lock while it holds its own.
class Directory : NonMovable {
public:
    /// `on_removal` is called after a peer or a region has been marked as gone.
    Directory(const Identity& identity, std::vector<std::string> addresses,
              std::function<void()> on_removal);

    const std::shared_ptr<Peer>& self() const { return self_; }

    /// Gives the region its owner and its id.
    void add(const std::shared_ptr<RegionRecord>& record);
    void remove(RegionRecord& record);

    std::string metadata() const;
    /// Adds an agent, or brings its regions up to date, and returns the peer that then has its
    /// name. If another incarnation has the name, it keeps it and is returned, unless it is
    /// `replaced`.
    std::shared_ptr<const Peer> add_peer(const std::shared_ptr<Peer>& incoming,
                                         const Peer* replaced);
    /// Does nothing if the peer is gone already.
    void remove_peer(const Peer& peer);
    std::vector<std::string> peer_names() const;
    /// A peer, or this agent. Throws if there is none of that name.
    std::shared_ptr<const Peer> find(std::string_view name) const;
    std::vector<RegionInfo> regions(std::string_view owner) const;

    std::shared_ptr<PreparedList> prepare(std::string_view owner, Kind kind,
                                          std::span<const Descriptor> descriptors) const;
    std::shared_ptr<PreparedList> prepare(const RegionInfo& region,
                                          std::span<const Descriptor> descriptors) const;

private:
    const std::shared_ptr<Peer>& find_locked(std::string_view name) const;
    std::shared_ptr<PreparedList> start_list(std::string_view owner, Kind kind,
                                             std::size_t size) const;

    const std::shared_ptr<Peer> self_;
    const std::function<void()> on_removal_;

    mutable std::mutex mutex_;
    std::map<std::string, std::shared_ptr<Peer>, std::less<>> peers_;
    std::uint64_t last_id_;
};

} // namespace weft::agent::detail
