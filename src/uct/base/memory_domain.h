// The memory that a context has opened to its peers.
#pragma once

#include "ucs/sys/mapping.h"
#include "uct/api/mover.h"

#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>

namespace weft::uct {

class MemoryDomain;

/// Registered for as long as it lives. Its destructor waits for accesses that are under way.
class Region : Pinned {
public:
    ~Region();

    const Key& key() const { return key_; }

    /// Lets adapters reach it too, for as long as it lives. Call it before the key is given out.
    void adopt(LeaseRef lease)
    {
        key_.adapters = lease->remote;
        lease_ = std::move(lease);
    }

    /// Ends its generation early. Its index stays taken, so what peers count under it can drain.
    void withdraw();

private:
    friend MemoryDomain;
    Region(MemoryDomain& domain, const Key& key, Mapping pages);

    MemoryDomain& domain_;
    Key key_;
    Mapping pages_; ///< Empty if the memory is the application's.
    LeaseRef lease_;
};

/// One shared file holds the table of generations, which local peers check before each copy, and
/// after it all memory that was allocated here, which they map. Offsets in the file are never
/// reused, so a stale mapping cannot reach a later region. Any thread may call anything.
class MemoryDomain : Pinned {
    struct Slot;

public:
    static constexpr std::size_t max_regions = std::size_t{1} << 20;
    using Generation = std::atomic<std::uint64_t>;
    static constexpr std::size_t table_size = max_regions * sizeof(Generation);

    /// Keeps a region registered during one access on a peer's behalf, which must be brief.
    class Pin {
    public:
        Pin() = default;
        /// UCS_OK, or why the access is refused.
        Status status() const { return status_; }
        bool is_on_device() const { return is_on_device_; }

    private:
        friend MemoryDomain;
        struct Release {
            void operator()(Slot* slot) const;
        };

        std::unique_ptr<Slot, Release> slot_;
        Status status_ = UCS_ERR_INVALID_ADDR;
        bool is_on_device_ = false;
    };

    /// While it lives, `revoke` hears of each region whose generation ends.
    class Subscription : Pinned {
    public:
        Subscription(MemoryDomain& domain, std::function<void(Bytes)> revoke);
        ~Subscription();

    private:
        MemoryDomain& domain_;
        std::list<std::function<void(Bytes)>>::iterator entry_;
    };

    MemoryDomain();

    std::unique_ptr<Region> expose(void* address, std::size_t length, std::uint32_t rights,
                                   ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST,
                                   const AllocationName& allocation = {});
    /// Zeroed memory that local peers can map; at `fixed`, unless that is null.
    std::unique_ptr<Region> allocate(std::size_t length, std::uint32_t rights,
                                     void* fixed = nullptr);

    /// Checks a peer's access against this process's own record, not the shared table.
    Pin pin(RegionName name, std::uint64_t address, std::size_t length, std::uint32_t rights);

    /// The allocated region that holds all of `bytes`.
    std::optional<Key> find_allocation(Bytes bytes);

    /// Null if `index` is out of range.
    static const Generation* generation_in(const Mapping& table, std::uint64_t index);
    const Mapping& table() const { return table_; }
    const Fd& file() const { return file_; }

private:
    friend Region;

    std::unique_ptr<Region> add(Key key, Mapping pages);
    void remove(const Region& region);
    void set_generation(std::uint64_t index, std::uint64_t generation);

    Fd file_;
    Mapping table_;
    Mapping slots_;

    std::mutex mutex_;
    std::size_t file_size_ = table_size;
    std::uint64_t used_slots_ = 0;
    std::vector<std::uint64_t> free_slots_;
    std::map<std::uint64_t, Key> allocations_; ///< By address.
    std::atomic<bool> has_allocations_ = false;

    std::mutex subscribers_mutex_; ///< Apart, since it is held while waiting for peers.
    std::list<std::function<void(Bytes)>> subscribers_;
};

} // namespace weft::uct
