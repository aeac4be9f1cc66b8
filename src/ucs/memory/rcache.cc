#include "ucs/memory/rcache.h"

#include "ucs/containers/list.h"
#include "ucs/memory/unmap_watcher.h"
#include "ucs/os/clock.h"

#include <unistd.h>

#include <chrono>
#include <map>
#include <mutex>

namespace weft {
namespace {

using namespace std::chrono_literals;
using Handle = RegistrationCache::Handle;
using Ref = RegistrationCache::Ref;

/// Merging grows a request by at most this factor. Neighbouring buffers share a page, so without a
/// bound, a walk along an array would register all that came before at each step.
constexpr std::size_t largest_growth = 4;

/// The mappings that lately could not be watched. Before Linux 6.11, finding that out takes
/// milliseconds in a large program. No event reports their unmapping, so each expires.
class Obstacles {
public:
    void add(AddressRange extent)
    {
        recent_[count_++ % recent_.size()] = {extent, Clock::now() + 200ms};
    }

    bool overlap(AddressRange extent) const
    {
        return std::ranges::any_of(recent_, [&](const auto& each) {
            return each.first.overlaps(extent) && Clock::now() < each.second;
        });
    }

private:
    std::array<std::pair<AddressRange, Clock::time_point>, 16> recent_{};
    std::size_t count_ = 0;
};

AddressRange pages_around(AddressRange extent)
{
    const std::size_t page = page_size();
    return {extent.start / page * page, round_up(extent.end, page)};
}

/// A child shares the adapter's descriptor, so its deregistration would end the parent's.
Ref share(std::unique_ptr<Handle> handle)
{
    return {handle.release(), [owner = getpid()](const Handle* ended) {
                if (getpid() == owner) {
                    delete ended;
                }
            }};
}

} // namespace

struct RegistrationCache::Request {
    AddressRange extent;
    unsigned rights;
    std::uint64_t device_id;

    bool is_host() const { return device_id == 0; }
    bool operator==(const Request&) const = default;

    bool serves(const Request& other) const
    {
        return extent.holds(other.extent) && (other.rights & ~rights) == 0 &&
               device_id == other.device_id;
    }
};

/// The cached regions, under the cache's only lock.
class RegistrationCache::Table {
public:
    /// A hit, or else the range to register and the journal's mark from which to check it for
    /// unmaps.
    struct Answer {
        Ref hit;
        Request merged{};
        UnmapWatcher::Mark mark = 0;
        bool is_obstructed = false;
    };

    explicit Table(Limits limits) : limits_(limits) {}

    Answer look_up(const Request& request)
    {
        const Locked locked(*this);
        if (request.is_host() && watcher_ == nullptr) {
            watcher_ = &UnmapWatcher::instance();
            mark_ = watcher_->now();
        }
        if (Region* region = find(request)) {
            ++stats_.hits;
            region->is_fresh = true;
            region->unlink();
            by_age_.push_back(*region);
            return {region->handle};
        }
        return {nullptr, merge(request), mark_, obstacles_.overlap(request.extent)};
    }

    /// It holds no lock while it asks the kernel.
    bool watch(AddressRange pages)
    {
        const auto [is_watched, obstacle] = UnmapWatcher::instance().watch(pages);
        if (!is_watched) {
            const Locked locked(*this);
            obstacles_.add(obstacle);
        }
        return is_watched;
    }

    void keep(const Request& made, const Ref& handle, UnmapWatcher::Mark mark)
    {
        const Locked locked(*this);
        if (made.is_host() && was_unmapped(made.extent, mark)) {
            ++stats_.uncached;
            return;
        }
        displace(made);
        if (!make_room(made.extent.size())) {
            ++stats_.uncached;
            return;
        }
        const auto place = index_of(made).emplace(made.extent.start, Region{{}, made, handle});
        by_age_.push_back(place.first->second);
        ++stats_.misses;
        ++stats_.regions;
        stats_.bytes += made.extent.size();
    }

    bool evict_unused()
    {
        const Locked locked(*this);
        evict_while([] { return true; });
        return !leaving_.empty();
    }

    void expire_devices()
    {
        const Locked locked(*this);
        for_overlapping(devices_, {0, UINT64_MAX}, [&](Region& region) {
            const bool is_used = region.is_used();
            if (!std::exchange(region.is_fresh, is_used) && !is_used) {
                ++stats_.evictions;
                remove(region);
            }
        });
    }

    /// Takes no lock, which in a forked child may be held for ever.
    void count_uncached() { ++bypasses_; }

    Stats stats()
    {
        const Locked locked(*this);
        Stats all = stats_;
        all.uncached += bypasses_;
        return all;
    }

private:
    struct Region : Hook<Region> {
        Request covers;
        Ref handle;
        bool is_fresh = true;

        /// Only the table, under its lock, can raise the count from one.
        bool is_used() const { return handle.use_count() > 1; }
    };

    /// By start. Regions may overlap, but none holds another, so their ends are in order too.
    using Index = std::map<std::uint64_t, Region>;

    /// Takes the lock, and drops the regions that were unmapped. Regions that are removed meanwhile
    /// are deregistered only after the lock is released.
    class Locked : NonMovable {
    public:
        explicit Locked(Table& table) : table_(table), held_(table.mutex_) { table.catch_up(); }
        ~Locked() { released_.swap(table_.leaving_); }

    private:
        Table& table_;
        std::vector<Ref> released_;
        std::lock_guard<std::mutex> held_;
    };

    Index& index_of(const Request& request) { return request.is_host() ? host_ : devices_; }

    /// The visitor may remove the region that it is given.
    template <class Visitor>
    static void for_overlapping(Index& index, AddressRange extent, Visitor visit)
    {
        auto next = index.lower_bound(extent.start);
        while (next != index.begin() && std::prev(next)->second.covers.extent.overlaps(extent)) {
            --next;
        }
        while (next != index.end() && next->first < extent.end) {
            visit((next++)->second);
        }
    }

    void catch_up()
    {
        if (watcher_ == nullptr) {
            return;
        }
        mark_ = watcher_->replay(mark_, [&](AddressRange lost) {
            for_overlapping(host_, lost, [&](Region& region) { invalidate(region); });
        });
    }

    bool was_unmapped(AddressRange extent, UnmapWatcher::Mark since) const
    {
        bool was = false;
        watcher_->replay(since, [&](AddressRange lost) { was = was || lost.overlaps(extent); });
        return was;
    }

    Region* find(const Request& request)
    {
        Region* found = nullptr;
        for_overlapping(index_of(request), request.extent, [&](Region& region) {
            if (region.covers.device_id != request.device_id) {
                invalidate(region);
            } else if (region.covers.serves(request)) {
                found = &region;
            }
        });
        return found;
    }

    Request merge(const Request& request)
    {
        Request merged = request;
        const std::size_t most = std::min(request.extent.size() * largest_growth, limits_.bytes);
        for_overlapping(index_of(request), request.extent, [&](const Region& region) {
            const AddressRange both = merged.extent.joined(region.covers.extent);
            if (both.size() <= most || both == region.covers.extent) {
                merged.extent = both;
                merged.rights |= region.covers.rights;
            }
        });
        return merged;
    }

    void displace(const Request& made)
    {
        for_overlapping(index_of(made), made.extent, [&](Region& region) {
            const Request& old = region.covers;
            if (old.device_id != made.device_id) {
                invalidate(region);
            } else if (old.extent.holds(made.extent) || made.extent.holds(old.extent)) {
                remove(region);
            }
        });
    }

    bool make_room(std::size_t bytes)
    {
        const auto is_full = [&] {
            return stats_.regions >= limits_.regions || bytes > limits_.bytes - stats_.bytes;
        };
        evict_while(is_full);
        return !is_full();
    }

    /// The least recently used go first.
    template <class Condition>
    void evict_while(Condition is_wanted)
    {
        for (auto next = by_age_.begin(); next != by_age_.end() && is_wanted();) {
            Region& region = *next;
            ++next;
            if (!region.is_used()) {
                ++stats_.evictions;
                remove(region);
            }
        }
    }

    void invalidate(Region& region)
    {
        ++stats_.invalidations;
        remove(region);
    }

    void remove(Region& region)
    {
        leaving_.push_back(std::move(region.handle));
        region.unlink();
        --stats_.regions;
        stats_.bytes -= region.covers.extent.size();
        const std::uint64_t start = region.covers.extent.start;
        index_of(region.covers).erase(start);
    }

    const Limits limits_;
    std::mutex mutex_;
    Index host_;
    Index devices_;
    List<Region> by_age_;
    std::vector<Ref> leaving_;
    const UnmapWatcher* watcher_ = nullptr;
    UnmapWatcher::Mark mark_ = 0;
    Obstacles obstacles_;
    Stats stats_;
    std::atomic<std::uint64_t> bypasses_ = 0;
};

RegistrationCache::RegistrationCache(Limits limits)
    : limits_(limits), table_(std::make_unique<Table>(limits))
{}

RegistrationCache::~RegistrationCache() = default;

Ref RegistrationCache::get(Bytes range, unsigned rights, std::uint64_t device_id,
                           const Registrar& registrar)
{
    Request request{AddressRange::of(range), rights, device_id};
    if (request.is_host() && !range.empty()) {
        request.extent = pages_around(request.extent);
    }
    const bool fits =
        limits_.regions != 0 && !range.empty() && request.extent.size() <= limits_.bytes;
    if (fits && (!request.is_host() || (can_watch() && UnmapWatcher::instance().settle()))) {
        return get_cached(request, registrar);
    }
    return get_uncached(request, registrar);
}

Ref RegistrationCache::get_cached(const Request& request, const Registrar& registrar)
{
    auto [handle, made, mark, is_obstructed] = table_->look_up(request);
    if (handle) {
        return std::move(handle);
    }
    // Only the request needs watching: what merging adds is cached, and so is watched already.
    if (request.is_host() && (is_obstructed || !table_->watch(request.extent))) {
        return get_uncached(request, registrar);
    }
    if (made != request) {
        try {
            handle = share(registrar(made.extent.bytes(), made.rights));
        } catch (const Error&) {
            made = request;
        }
    }
    if (!handle) {
        handle = register_making_room(request, registrar);
    }
    table_->keep(made, handle, mark);
    return std::move(handle);
}

Ref RegistrationCache::get_uncached(const Request& request, const Registrar& registrar)
{
    Ref handle = register_making_room(request, registrar);
    table_->count_uncached();
    return handle;
}

Ref RegistrationCache::register_making_room(const Request& request, const Registrar& registrar)
{
    try {
        return share(registrar(request.extent.bytes(), request.rights));
    } catch (const Error& error) {
        if (error.status() != UCS_ERR_EXCEEDS_LIMIT) {
            throw;
        }
    }
    // Even if nothing is evicted now, another thread may just have made room.
    evict_unused();
    return share(registrar(request.extent.bytes(), request.rights));
}

bool RegistrationCache::can_watch()
{
    return limits_.regions != 0 && UnmapWatcher::instance().works();
}

std::string RegistrationCache::why_not()
{
    return limits_.regions != 0 ? UnmapWatcher::instance().why_not().text()
                                : "the cache is turned off";
}

bool RegistrationCache::evict_unused()
{
    return table_->evict_unused();
}

void RegistrationCache::expire_devices()
{
    table_->expire_devices();
}

RegistrationCache::Stats RegistrationCache::stats() const
{
    return table_->stats();
}

} // namespace weft
