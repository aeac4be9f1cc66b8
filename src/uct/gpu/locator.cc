#include "uct/gpu/locator.h"

#include <algorithm>

namespace weft::uct::gpu {
namespace {

Result ask_drivers(const void* pointer, std::size_t length, Location& location)
{
    for (const Vendor& vendor : vendors()) {
        Device* device = vendor.loaded();
        const Result result =
            device != nullptr ? device->classify(address_of(pointer), length, location.allocation)
                              : Result{};
        if (result.status != UCS_OK || location.allocation.type != UCS_MEMORY_TYPE_HOST) {
            location.vendor = &vendor;
            return result;
        }
    }
    return {};
}

} // namespace

Location locate(const void* pointer, std::size_t length)
{
    Location location;
    if (std::any_of(vendors().begin(), vendors().end(),
                    [](const Vendor& one) { return one.loaded() == nullptr; })) {
        notice_drivers();
    }
    check(ask_drivers(pointer, length, location));
    return location;
}

/// Looking for a new driver takes the loader's lock, so it is done once per clock tick. That is
/// often enough: between being loaded and handing out memory, a driver takes many ticks to start.
bool Locator::is_other_host(const void* pointer, std::size_t length) noexcept
{
    if (!has_drivers_ &&
        (vendors().empty() || !clock_.has_ticked() || !(has_drivers_ = notice_drivers()))) {
        return true;
    }
    if (cache_.is_registered_host(pointer)) {
        return true;
    }
    if (vendors().size() > 1 && clock_.has_ticked()) {
        notice_drivers();
    }
    Location location;
    return ask_drivers(pointer, length, location).status == UCS_OK && location.vendor == nullptr;
}

} // namespace weft::uct::gpu
