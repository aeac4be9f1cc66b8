// Finds out which kind of memory an address is in.
#pragma once

#include "ucs/memory/memtype_cache.h"
#include "ucs/os/clock.h"
#include "uct/gpu/vendor.h"

namespace weft::uct::gpu {

struct Location {
    const Vendor* vendor = nullptr; ///< Null for host memory, which has nothing else set.
    Allocation allocation{};
};

/// Asks the drivers that are loaded. Throws if one cannot say.
Location locate(const void* pointer, std::size_t length);

/// As Device::synchronize_memops, unless the allocation has no need of it. Throws a failure.
inline void synchronize_memops(Location& location, Exposure exposure)
{
    if (location.allocation.has_async_memops) {
        location.allocation.has_async_memops = location.allocation.keeps_async_memops;
        check(location.vendor->loaded()->synchronize_memops(location.allocation, exposure));
    }
}

/// Answers for most host memory without asking a driver. One thread at a time calls it.
class Locator {
public:
    [[gnu::always_inline]] bool is_always_host(const void* pointer, std::size_t length) const
    {
        return cache_.is_always_host(pointer) || length == 0;
    }

    /// False if locate() must decide. It is on the message path.
    [[gnu::always_inline]] bool is_known_host(const void* pointer, std::size_t length) noexcept
    {
        return is_always_host(pointer, length) || is_without_drivers() ||
               is_other_host(pointer, length);
    }

    /// As the free function, but it reuses the driver's answer to is_known_host for the same range.
    /// That answer soon goes stale, so call this whenever is_known_host has returned false.
    Location locate(const void* pointer, std::size_t length);

private:
    /// Looking for a new driver takes the loader's lock, so it is done once per clock tick. That is
    /// often enough: between being loaded and handing out memory, a driver takes many ticks to
    /// start.
    [[gnu::always_inline]] bool is_without_drivers() noexcept
    {
        return !has_drivers_ && !(clock_.has_ticked() && (has_drivers_ = notice_drivers()));
    }

    bool is_other_host(const void* pointer, std::size_t length) noexcept;

    MemtypeCache cache_;
    CoarseClock clock_;
    bool has_drivers_ = false;
    Bytes just_asked_;
    Location answer_;
};

} // namespace weft::uct::gpu
