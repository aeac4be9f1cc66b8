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

/// A region of this agent or of a peer. It outlives its registration, which the pointers do not.
struct Area : std::enable_shared_from_this<Area> {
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

class AreaTable {
public:
    void add(const std::shared_ptr<Area>& area);
    void erase(const Area& area);

    /// The innermost that covers the descriptor, or null.
    const std::shared_ptr<Area>* find(Kind kind, const Descriptor& descriptor) const;
    std::shared_ptr<Area> find(std::uint64_t id) const;

    /// By id, which puts the oldest first.
    const std::map<std::uint64_t, std::shared_ptr<Area>>& all() const { return by_id_; }

private:
    std::map<std::pair<Kind, std::uint64_t>, IntervalTree> by_device_;
    std::map<std::uint64_t, std::shared_ptr<Area>> by_id_;
};

struct Identity {
    std::string name;
    std::uint64_t life; ///< Random, to tell it from other agents of that name.
};

/// One life of an agent. One that restarts becomes another Peer of the same name.
struct Peer {
    std::string name;
    std::uint64_t life = 0;                  ///< Random.
    std::vector<std::string> addresses = {}; ///< Of its workers. Never empty.
    AreaTable areas = {};                    ///< The Directory's lock guards it.
    std::atomic<bool> is_gone = false;
    /// It grows after a region is marked as gone, so that only then need keys be searched.
    mutable std::atomic<std::uint64_t> regions_gone = 0;

    /// What a transfer to it fails with once it is gone.
    Error departure() const;
};

} // namespace weft::agent::detail
