// Device memory between the processes of one host.
//
// The owner names an allocation to a peer, and keeps nothing. A peer that has not imported it asks
// the owner's depot, which exports it then. So an allocation that the application frees is held
// only by imports, and those close when they have been unused for a second.
#pragma once

#include "ucs/base/hash.h"
#include "uct/base/depot.h"
#include "uct/base/memory_domain.h"
#include "uct/gpu/locator.h"

#include <list>

namespace weft::uct::gpu {

class Exporter : Pinned {
public:
    Exporter(Service& service, const MemoryDomain& memory) : service_(service), memory_(memory) {}

    /// The allocation must be shareable. Any thread may call it.
    AllocationName name(const Allocation& allocation);

private:
    void serve(Bytes request, const Fd& answer) const;

    Service& service_;
    const MemoryDomain& memory_;
    Secret secret_ = random_secret();
    std::once_flag opened_;
    std::optional<Depot> depot_;
};

/// A peer's allocation, as one of this process's GPU contexts sees it.
class Import : Pinned {
public:
    Import(const AllocationName& name, ucs_memory_type_t type, const Place& place);
    ~Import();

    /// 0 unless the allocation holds the whole range.
    std::uint64_t translate(std::uint64_t address, std::size_t length) const
    {
        const std::uint64_t offset = address - name_.base;
        return offset <= name_.length && length <= name_.length - offset ? imported_.base + offset
                                                                         : 0;
    }

    /// Whether the memory is this process's own, which its owner can free at any time.
    bool is_own() const { return device_ == nullptr; }

    /// Where the owner shows whether a region is still registered. Null if the index is bad.
    const MemoryDomain::Generation* generation(std::uint64_t index) const
    {
        return MemoryDomain::generation_in(table_, index);
    }

private:
    AllocationName name_;
    Place place_;
    Mapping table_;
    Device* device_ = nullptr;
    Imported imported_{};
};

/// Any thread may call it.
class ImportCache : Pinned {
public:
    explicit ImportCache(Service& service);

    /// Null if it cannot be imported. That is remembered for a while too.
    std::shared_ptr<const Import> get(const AllocationName& name, ucs_memory_type_t type,
                                      const Place& place);

private:
    struct Entry {
        AllocationName name;
        Place place;
        std::shared_ptr<const Import> import;
        unsigned idle_checks = 0;
    };

    std::shared_ptr<const Import> open(const AllocationName& name, ucs_memory_type_t type,
                                       const Place& place);
    template <class Predicate>
    std::size_t evict(Predicate is_unwanted);
    void close_idle();

    std::mutex mutex_;         ///< It follows the service's lock, and no driver is called under it.
    std::list<Entry> entries_; ///< The most recently used first.
    Service::Timer timer_;
};

} // namespace weft::uct::gpu
