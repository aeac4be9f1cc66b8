// One context's registrations with its adapters.
#pragma once

#include "uct/ib/adapter.h"

#include <mutex>

namespace weft::uct::ib {

class AdapterRegistry final : public Registry, Pinned {
public:
    /// A region that the application has mapped. It does not keep the registration.
    struct Exposure {
        Bytes bytes;
        std::uint32_t rights = 0;
        std::uint64_t device_id = 0;
        std::weak_ptr<const Lease> lease;

        /// Null unless it is still registered and serves the purpose.
        LeaseRef lend(const Extent& extent, std::uint32_t wanted) const;
    };

    AdapterRegistry(const Adapters& adapters, const Options& options, Service& service);
    ~AdapterRegistry() = default;

    LeaseRef expose(const Extent& extent, std::uint32_t rights) override;
    LeaseRef lend(const Extent& extent, std::uint32_t rights) override;

    /// Whether lending host memory again will usually cost no registration.
    bool caches() { return cache_.can_watch(); }

    /// Looks only among mapped regions, and first at `last`, which remembers a hit for the caller.
    LeaseRef find_exposed(const Extent& extent, std::uint32_t rights, Exposure& last);
    /// For memory that the transport registers for itself.
    bool make_room() { return cache_.evict_unused(); }

private:
    bool takes_dmabuf() const;
    std::unique_ptr<Lease> register_range(const Extent& extent, Bytes range,
                                          std::uint32_t rights) const;
    std::unique_ptr<Lease> register_exactly(const Extent& extent, std::uint32_t rights);

    const Adapters& adapters_;
    RegistrationCache cache_;

    std::mutex mutex_;
    std::multimap<std::uint64_t, Exposure> exposures_; ///< By address. Some have ended.
    std::size_t sweep_at_ = 0;
    std::atomic<bool> has_exposures_ = false;

    std::atomic<bool> is_expiring_ = false;
    Service::Timer expiry_;
};

} // namespace weft::uct::ib
