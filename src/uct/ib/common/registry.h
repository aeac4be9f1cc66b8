// One context's registrations with its adapters.
#pragma once

#include "uct/ib/common/adapter.h"

#include <mutex>

namespace weft::uct::ib {

class AdapterRegistry final : public Registry, NonMovable {
public:
    /// A region that the application has mapped. It does not keep the registration.
    struct Exposure {
        Bytes bytes;
        std::uint32_t rights = 0;
        std::uint64_t device_id = 0;
        std::weak_ptr<const MemReg> mem_reg;

        /// Null unless it is still registered and serves the purpose.
        MemRegRef match(const Extent& extent, std::uint32_t wanted) const;
    };

    AdapterRegistry(const Adapters& adapters, const Options& options, Service& service);

    MemRegRef expose(const Extent& extent, std::uint32_t rights) override;
    /// As Mover::register_local. Each adapter pins the pages anew, so only those in `adapters` are
    /// asked.
    MemRegRef register_cached(std::uint32_t adapters, const Extent& extent, std::uint32_t rights);

    /// Whether host memory usually stays registered from one transfer to the next.
    bool caches() { return cache_.can_watch(); }

    /// Looks only among mapped regions, and first at `last`, which remembers a hit for the caller.
    MemRegRef find_exposed(const Extent& extent, std::uint32_t rights, Exposure& last);

    /// For whatever else locks memory, as an adapter's queues do. If `make` meets the limit, the
    /// cache gives up what is unused, and it is called again.
    template <class Make>
    decltype(auto) with_room(Make make)
    {
        try {
            return make();
        } catch (const Error& error) {
            if (error.status() != UCS_ERR_EXCEEDS_LIMIT || !cache_.evict_unused()) {
                throw;
            }
        }
        return make();
    }

private:
    std::unique_ptr<MemReg> register_range(const Extent& extent, Bytes range,
                                           std::uint32_t adapters, std::uint32_t rights,
                                           std::int32_t shift = 0) const;
    std::int32_t take_shift(Bytes bytes);
    void watch_cache();
    void sweep_cache();

    const Adapters& adapters_;
    RegistrationCache cache_;

    std::mutex mutex_;
    std::multimap<std::uint64_t, Exposure> exposures_; ///< By address. Some have ended.
    std::size_t sweep_at_ = 0;
    std::atomic<std::uint64_t> iova_units_used_ = 0;
    std::atomic<bool> has_exposures_ = false;

    std::atomic<bool> is_sweeping_ = false;
    Service::Timer sweeper_;
};

} // namespace weft::uct::ib
