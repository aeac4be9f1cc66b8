#include "ucp/mem/devices.h"

namespace weft::ucp {

Location Devices::locate(const void* data, std::size_t length, const ucp_request_param_t& params)
{
    const auto claimed = value_or(params, UCP_OP_ATTR_FIELD_MEMORY_TYPE, params.memory_type,
                                  UCS_MEMORY_TYPE_UNKNOWN);
    const Memory* memory = memory_of(params);
    if (claimed == UCS_MEMORY_TYPE_HOST ||
        (memory != nullptr && memory->location.vendor == nullptr)) {
        return {};
    }
    if (claimed != UCS_MEMORY_TYPE_UNKNOWN) {
        back_ends_.require(claimed);
    }
    Location location = memory != nullptr && holds(memory->location, data, length)
                            ? memory->location
                            : locator_.locate(data, length);
    if (location.vendor != nullptr) {
        back_ends_.require(location.allocation.type);
        synchronize_memops(location, uct::Exposure::transfer);
    }
    return location;
}

uct::gpu::DeviceFragments& Devices::fragments_for(const Location& location)
{
    for (uct::gpu::DeviceFragments& known : fragments_) {
        if (known.context() == location.allocation.context) {
            return known;
        }
    }
    return fragments_.emplace_back(back_ends_, location);
}

} // namespace weft::ucp
