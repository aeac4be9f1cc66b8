#include "ucp/mem/lease.h"

#include "ucp/core/worker.h"
#include "uct/gpu/extent.h"

namespace weft::ucp {

bool lease_buffer(Request& request, std::size_t length, std::uint32_t rights)
{
    Buffer& buffer = request.buffer;
    Endpoint& endpoint = *request.endpoint;
    if (request.tie.mem_reg) {
        return true;
    }
    uct::gpu::Location location;
    if (buffer.is_on_device()) {
        location = {&uct::gpu::vendor_of(buffer.memory_type()), buffer.allocation()};
    }
    try {
        request.tie.mem_reg = endpoint.mover->register_local(
            uct::gpu::extent_of(request.worker.context().gpus, location,
                                buffer.run().first(length)),
            rights);
    } catch (const Error& error) {
        endpoint.profile->remark("a buffer is copied, since it cannot be registered", error.what());
    }
    return request.tie.mem_reg != nullptr;
}

} // namespace weft::ucp
