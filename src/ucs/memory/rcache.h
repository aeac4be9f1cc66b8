// Keeps an adapter's registrations for reuse, for as long as they certainly name the same memory.
#pragma once

#include "ucs/base/bytes.h"
#include "ucs/base/non_movable.h"

#include <functional>
#include <memory>
#include <string>

namespace weft {

/// Any thread may call it. It holds no lock while it registers or deregisters.
class RegistrationCache : NonMovable {
public:
    /// A registration. Destroying it deregisters, and a forked child never destroys its parent's.
    struct Handle {
        virtual ~Handle() = default;
    };

    /// Is given whole pages of host memory, or device memory as it was asked for, and perhaps more
    /// of either, with more rights. Throws Error. UCS_ERR_EXCEEDS_LIMIT means the locked-memory
    /// limit: the cache evicts what is unused and retries, and then rethrows.
    using Registrar = std::function<std::unique_ptr<Handle>(Bytes range, unsigned rights)>;

    /// It may be released on any thread, and may outlive the cache. A registration that is not
    /// cached, or is no longer, ends with its last reference.
    using Ref = std::shared_ptr<const Handle>;

    /// With no regions, nothing is cached and no thread is started.
    struct Limits {
        std::size_t regions;
        std::size_t bytes;
    };

    struct Stats {
        std::uint64_t hits = 0;
        std::uint64_t misses = 0; ///< Registered and kept.
        std::uint64_t evictions = 0;
        std::uint64_t invalidations = 0;
        std::uint64_t uncached = 0; ///< Registered and not kept.
        std::size_t regions = 0;
        std::size_t bytes = 0;
    };

    explicit RegistrationCache(Limits limits);
    ~RegistrationCache();

    /// A registration that holds `range` and has at least the bits of `rights`. `device_id` is 0
    /// for host memory, and otherwise the GPU driver's ID of the allocation.
    Ref get(Bytes range, unsigned rights, std::uint64_t device_id, const Registrar& registrar);

    /// Whether host memory can be cached at all, and the reason if it cannot.
    bool can_watch();
    std::string why_not();

    /// Makes room under the locked-memory limit. Returns whether anything was evicted.
    bool evict_unused();

    /// Drops the device regions that were not used since the previous call, because they keep
    /// freed memory alive. It also lets go of unmapped host pages, as every other call does.
    void expire_devices();

    Stats stats() const;

private:
    struct Request;
    class Table;

    Ref get_cached(const Request& request, const Registrar& registrar);
    Ref get_uncached(const Request& request, const Registrar& registrar);
    Ref register_making_room(const Request& request, const Registrar& registrar);

    const Limits limits_;
    const std::unique_ptr<Table> table_;
};

} // namespace weft
