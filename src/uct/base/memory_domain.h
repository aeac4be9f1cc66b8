// The memory that a context has opened to its peers.
#pragma once

#include "ucs/os/mapping.h"
#include "uct/api/mover.h"

#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>

namespace weft::uct {

class MemoryDomain;

using SharedFile = std::shared_ptr<const Fd>;

/// Registered for as long as it lives. Its destructor waits for accesses that are under way.
class Region : NonMovable {
public:
    ~Region();

    const Key& key() const { return key_; }

    /// Lets adapters reach it too, for as long as it lives. Call it before the key is given out.
    void adopt(MemRegRef mem_reg)
    {
        key_.adapters = mem_reg->remote;
        mem_reg_ = std::move(mem_reg);
    }

    /// Shows local peers that the region has ended. Its index stays taken, so that the copies which
    /// they have counted under that index can finish.
    void withdraw();
    /// Gives a region that has no bytes a new generation, under which the old name stays ended.
    void renew();

private:
    friend MemoryDomain;
    Region(MemoryDomain& domain, const Key& key, Mapping pages, SharedFile file);

    MemoryDomain& domain_;
    Key key_;
    Mapping pages_;   ///< Empty if the memory is the application's.
    SharedFile file_; ///< The file that holds those pages.
    MemRegRef mem_reg_;
};

/// A shared file holds the table of generations, which local peers check around each copy, and
/// after it the memory that was allocated here, which they map. Offsets in a file are never
/// reused, so a stale mapping cannot reach a later region. A file that may grow no more is followed
/// by another, and closed with its last region. Any thread may call anything.
class MemoryDomain : NonMovable {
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
        /// The region's. Only after UCS_OK.
        const Key& key() const;

    private:
        friend MemoryDomain;
        struct Release {
            void operator()(Slot* slot) const;
        };

        std::unique_ptr<Slot, Release> slot_;
        Status status_ = UCS_ERR_INVALID_ADDR;
        bool is_on_device_ = false;
    };

    /// As Transport::revoke and Transport::is_written_by_peer.
    struct Subscriber {
        std::function<void(Bytes)> revoke;
        std::function<bool(RegionName)> is_written_by_peer;
    };

    /// While it lives, the subscriber hears of each region whose generation ends.
    class Subscription : NonMovable {
    public:
        Subscription(MemoryDomain& domain, Subscriber subscriber);
        ~Subscription();

    private:
        MemoryDomain& domain_;
        std::list<Subscriber>::iterator entry_;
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

    /// The same for an access that has been checked before.
    Pin pin(RegionName name);

    /// The allocated region that holds all of `bytes`.
    std::optional<Key> find_allocation(Bytes bytes);

    /// Null if `index` is out of range.
    static const Generation* generation_in(const Mapping& table, std::uint64_t index);
    const Mapping& table() const { return table_; }
    /// The file that begins with the table.
    const Fd& file() const { return *table_file_; }
    /// Null unless the region is still there, and was allocated here.
    SharedFile file_of(RegionName name);
    /// What a thread of this process sees of a region.
    RemoteMapping mapping_of(const Key& key);

private:
    friend Region;

    std::unique_ptr<Region> add(Key key, Mapping pages = {}, SharedFile file = {});
    void remove(const Region& region);
    void end_accesses(const Key& key);

    SharedFile table_file_;
    Mapping table_;
    Mapping slots_;

    std::mutex mutex_;
    SharedFile newest_file_;
    std::size_t file_size_ = table_size; ///< Of the newest.
    std::uint64_t used_slots_ = 0;
    std::vector<std::uint64_t> free_slots_;
    std::map<std::uint64_t, Key> allocations_; ///< By address.
    std::atomic<bool> has_allocations_ = false;

    std::mutex subscribers_mutex_; ///< Not mutex_, since subscribers take their locks under it.
    std::list<Subscriber> subscribers_;
};

} // namespace weft::uct
