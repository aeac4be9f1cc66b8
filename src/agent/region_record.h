// Regions as lists and transfers see them, and the agents that own them.
#pragma once

#include "agent/backend.h"
#include "agent/interval_tree.h"
#include "agent/ucx.h"

#include <atomic>
#include <list>

namespace weft::agent::detail {

class Job;

inline constexpr unsigned max_workers = 1024;

inline bool is_memory(Kind kind)
{
    return kind == Kind::dram || kind == Kind::vram;
}

const char* name_of(Kind kind);
std::string describe(const RegionInfo& region);
std::string describe(Kind kind, const Descriptor& descriptor);

/// A region of this agent or of a peer. Lists may keep the record after the region is deregistered;
/// `memory` and `store` are then no longer valid.
struct RegionRecord : std::enable_shared_from_this<RegionRecord> {
    RegionInfo info;
    std::string key = {};         ///< For memory: the packed remote key.
    ucp_mem_h memory = nullptr;   ///< For this agent's memory.
    const Store* store = nullptr; ///< For storage.
    std::atomic<bool> is_gone = false;
    /// The transfers in progress on a region of this agent. The core's lock guards it.
    mutable std::list<std::shared_ptr<Job>> jobs;

    bool covers(const Descriptor& descriptor) const
    {
        const std::uint64_t offset = descriptor.address - info.address;
        return descriptor.device == info.device && descriptor.address >= info.address &&
               offset <= info.length && descriptor.length <= info.length - offset;
    }
};

class RegionTable {
public:
    void add(const std::shared_ptr<RegionRecord>& record);
    void erase(const RegionRecord& record);

    /// The innermost region that covers the descriptor, or null.
    const std::shared_ptr<RegionRecord>* find(Kind kind, const Descriptor& descriptor) const;
    std::shared_ptr<RegionRecord> find(std::uint64_t id) const;

    /// By id, which puts the oldest first.
    const std::map<std::uint64_t, std::shared_ptr<RegionRecord>>& all() const { return by_id_; }

private:
    std::map<std::pair<Kind, std::uint64_t>, IntervalTree> by_device_;
    std::map<std::uint64_t, std::shared_ptr<RegionRecord>> by_id_;
};

struct Identity {
    std::string name;
    std::uint64_t incarnation; ///< Random, so that a restarted agent differs from the last.
};

/// One incarnation of an agent. After a restart it is another Peer with the same name.
struct Peer {
    std::string name;
    std::uint64_t incarnation = 0;           ///< Random.
    std::vector<std::string> addresses = {}; ///< Of its workers. Never empty.
    RegionTable regions = {};                ///< The Directory's lock guards it.
    std::atomic<bool> is_gone = false;
    /// Rises after a region is marked as gone, so connections look for stale keys only then.
    mutable std::atomic<std::uint64_t> regions_gone = 0;

    /// The error of a transfer with this peer once it is gone.
    Error gone_error() const;
};

} // namespace weft::agent::detail
