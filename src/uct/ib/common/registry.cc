#include "uct/ib/common/registry.h"

#include <algorithm>

namespace weft::uct::ib {
namespace {

/// The cache is swept, since a registration keeps even freed host or device memory in use.
constexpr std::chrono::milliseconds sweeping_period{500};

constexpr std::uint32_t every_adapter = (1U << max_adapters) - 1;
/// To the cache, each adapter is one more right, from this bit on.
constexpr unsigned first_adapter_bit = 8;

/// How many regions that begin below a buffer are asked whether they hold it.
constexpr int max_nesting = 4;

struct Registration final : MemReg {
    struct Part {
        std::shared_ptr<const Adapter> adapter;
        Owned<ibv_mr> region;
    };

    std::vector<Part> parts;
};

/// The right to write includes reading, since a put may end with a read that proves its arrival.
int access_of(std::uint32_t rights, bool takes_atomics)
{
    return ((rights & (may_read | may_write)) != 0 ? IBV_ACCESS_REMOTE_READ : 0) |
           ((rights & (may_write | may_write_locally)) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0) |
           ((rights & may_write) != 0 ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (takes_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

} // namespace

MemRegRef AdapterRegistry::Exposure::match(const Extent& extent, std::uint32_t wanted) const
{
    const std::uint64_t offset = address_of(extent.bytes.data()) - address_of(bytes.data());
    const bool serves = offset <= bytes.size() && extent.bytes.size() <= bytes.size() - offset &&
                        (rights & wanted) == wanted && (device_id != 0) == (extent.device_id != 0);
    return serves ? mem_reg.lock() : nullptr;
}

AdapterRegistry::AdapterRegistry(const Adapters& adapters, const Options& options, Service& service)
    : adapters_(adapters), cache_(options.cache),
      sweeper_(
          service, [this] { sweep_cache(); }, Service::Thread::chores)
{
    if (options.caching == Ternary::yes && !cache_.can_watch()) {
        throw Error(UCS_ERR_NO_DEVICE, "registrations cannot be cached: " + cache_.why_not(),
                    "set UCX_RCACHE_ENABLE=try to do without");
    }
}

void AdapterRegistry::watch_cache()
{
    if (!is_sweeping_ && !is_sweeping_.exchange(true)) {
        sweeper_.start(sweeping_period);
    }
}

void AdapterRegistry::sweep_cache()
{
    is_sweeping_ = false;
    cache_.expire_devices();
    if (cache_.stats().regions != 0) {
        watch_cache();
    }
}

/// An adapter that cannot take device memory is left out, and so are the rails through it.
std::unique_ptr<MemReg> AdapterRegistry::register_range(const Extent& extent, Bytes range,
                                                        std::uint32_t adapters,
                                                        std::uint32_t rights,
                                                        std::int32_t shift) const
{
    const bool is_host = extent.device_id == 0;
    const bool any_takes_dmabuf = std::ranges::any_of(adapters_, &Adapter::takes_dmabuf);
    const Extent::File file =
        is_host || !any_takes_dmabuf ? Extent::File{} : extent.export_dmabuf(range);
    auto made = std::make_unique<Registration>();
    made->remote.shift = shift;
    const std::uint64_t iova = made->remote.iova_of(address_of(range.data()));
    for (std::size_t i = 0; i < adapters_.size(); ++i) {
        const Adapter& adapter = *adapters_[i];
        if (!has_bit(adapters, i) || (!is_host && !adapter.takes_dmabuf() && any_takes_dmabuf)) {
            continue;
        }
        const bool takes_atomics = is_host && adapter.has_global_atomics() &&
                                   (rights & (may_read | may_write)) == (may_read | may_write);
        const int access = access_of(rights, takes_atomics);
        made->parts.push_back(
            {adapters_[i], is_host ? adapter.register_host(range, iova, access)
                                   : adapter.register_dmabuf(range, iova, file, access)});
        made->local[i] = made->parts.back().region->lkey;
        made->remote.keys[i] = made->parts.back().region->rkey;
        made->remote.adapters |= 1U << i;
        made->remote.atomics |= takes_atomics ? 1U << i : 0;
    }
    return made;
}

/// An adapter may give the next registration the key of the last one, and it alone checks a peer's
/// access. So each region gets addresses of its own, where a stale key finds nothing. They lie
/// above every address of the process, and come round again after about 500 million regions.
std::int32_t AdapterRegistry::take_shift(Bytes bytes)
{
    constexpr std::uint64_t unit = AdapterKeys::shift_unit;
    constexpr std::uint64_t units = std::uint64_t{1} << 30;
    const std::uint64_t first = units + iova_units_used_.fetch_add(bytes.size() / unit + 2) % units;
    return static_cast<std::int32_t>(first - address_of(bytes.data()) / unit);
}

MemRegRef AdapterRegistry::expose(const Extent& extent, std::uint32_t rights)
{
    rights |= (rights & may_write) != 0 ? may_write_locally : 0U;
    const std::int32_t shift = take_shift(extent.bytes);
    MemRegRef mem_reg = with_room(
        [&] { return register_range(extent, extent.bytes, every_adapter, rights, shift); });
    const std::lock_guard held(mutex_);
    if (exposures_.size() >= sweep_at_) {
        std::erase_if(exposures_, [](const auto& entry) { return entry.second.mem_reg.expired(); });
        sweep_at_ = 2 * exposures_.size() + 16;
    }
    exposures_.emplace(address_of(extent.bytes.data()),
                       Exposure{extent.bytes, rights, extent.device_id, mem_reg});
    has_exposures_ = true;
    return mem_reg;
}

MemRegRef AdapterRegistry::find_exposed(const Extent& extent, std::uint32_t rights, Exposure& last)
{
    if (MemRegRef mem_reg = last.match(extent, rights);
        mem_reg || !has_exposures_.load(std::memory_order_relaxed)) {
        return mem_reg;
    }
    const std::lock_guard held(mutex_);
    auto after = exposures_.upper_bound(address_of(extent.bytes.data()));
    for (int asked = 0; asked < max_nesting && after != exposures_.begin();) {
        const auto entry = std::prev(after);
        if (MemRegRef mem_reg = entry->second.match(extent, rights)) {
            last = entry->second;
            return mem_reg;
        }
        if (entry->second.mem_reg.expired()) {
            exposures_.erase(entry);
        } else {
            after = entry;
            ++asked;
        }
    }
    has_exposures_ = !exposures_.empty();
    return nullptr;
}

MemRegRef AdapterRegistry::register_cached(std::uint32_t adapters, const Extent& extent,
                                           std::uint32_t rights)
{
    const auto registrar = [this, &extent](Bytes range, unsigned merged) {
        return register_range(extent, range, merged >> first_adapter_bit, merged);
    };
    auto mem_reg = std::static_pointer_cast<const MemReg>(cache_.get(
        extent.bytes, adapters << first_adapter_bit | rights, extent.device_id, registrar));
    watch_cache();
    return mem_reg;
}

} // namespace weft::uct::ib
