#include "ucp/mem/devices.h"

namespace weft::ucp {

uct::gpu::Location Devices::locate(const void* data, std::size_t length,
                                   const ucp_request_param_t& params)
{
    const auto claimed = value_or(params, UCP_OP_ATTR_FIELD_MEMORY_TYPE, params.memory_type);
    if (claimed != UCS_MEMORY_TYPE_HOST && claimed != UCS_MEMORY_TYPE_UNKNOWN) {
        back_ends_.require(claimed);
    }
    if (const Memory* memory = memory_of(params);
        memory != nullptr && holds(memory->location, data, length)) {
        back_ends_.require(memory->location.allocation.type);
        return memory->location;
    }
    if (locator_.is_always_host(data, length)) {
        return {};
    }
    const uct::gpu::Location location = uct::gpu::locate(data, length);
    if (location.vendor != nullptr) {
        back_ends_.require(location.allocation.type);
    }
    return location;
}

} // namespace weft::ucp
