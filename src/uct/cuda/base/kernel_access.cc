#include "uct/cuda/base/kernel_access.h"

#include "uct/cuda/base/context.h"

namespace weft::uct::cuda {
namespace {

/// The driver gives the current context a device pointer only to what its kernels can reach.
bool current_kernels_reach(const Extent& extent)
{
    CUdeviceptr for_kernels = 0;
    return extent.is_mapping()
               ? has_access(current_device(), extent)
               : driver.cuPointerGetAttribute(&for_kernels, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                              extent.base) == CUDA_SUCCESS;
}

} // namespace

void check_access(const GpuContext& context, Accessor accessor, Bytes range)
{
    if (accessor == Accessor::queues) {
        return;
    }
    const ContextScope scope(context);
    const std::uint64_t address = address_of(range.data());
    for (std::uint64_t next = address; next < address + range.size();) {
        const Extent extent = extent_at(next);
        if (extent.kind == Kind::pageable) {
            throw Error(UCS_ERR_INVALID_ADDR, "the CUDA memory has been freed");
        }
        if (!current_kernels_reach(extent)) {
            throw Error(UCS_ERR_UNSUPPORTED,
                        "the current CUDA context's kernels cannot reach that memory",
                        "select its GPU first, or enable peer access to it");
        }
        next = extent.end();
    }
}

} // namespace weft::uct::cuda
