#include "uct/gpu/locator.h"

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
    if (!has_all_drivers()) {
        notice_drivers();
    }
    check(ask_drivers(pointer, length, location));
    return location;
}

bool Locator::is_other_host(const void* pointer, std::size_t length) noexcept
{
    if (cache_.is_registered_host(pointer)) {
        return true;
    }
    if (!has_all_drivers() && clock_.has_ticked()) {
        notice_drivers();
    }
    answer_ = {};
    const bool is_known = ask_drivers(pointer, length, answer_).status == UCS_OK;
    just_asked_ = is_known && answer_.vendor != nullptr ? bytes_at(pointer, length) : Bytes();
    return is_known && answer_.vendor == nullptr;
}

Location Locator::locate(const void* pointer, std::size_t length)
{
    const Bytes asked = std::exchange(just_asked_, {});
    if (asked.data() == pointer && asked.size() == length && length != 0) {
        return answer_;
    }
    if (is_known_host(pointer, length)) {
        return {};
    }
    return std::exchange(just_asked_, {}).empty() ? gpu::locate(pointer, length) : answer_;
}

} // namespace weft::uct::gpu
