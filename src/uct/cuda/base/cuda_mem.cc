#include "uct/cuda/base/cuda_mem.h"

#include "ucs/base/text.h"
#include "ucs/os/mapping.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"
#include "uct/cuda/base/vmm.h"

#include <optional>

namespace weft::uct::cuda {
namespace {

CUmemAllocationProp properties_for(CUdevice device, CUmemAllocationHandleType handle_type)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = handle_type;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device;
    properties.allocFlags.gpuDirectRDMACapable =
        supports(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
    return properties;
}

Extent allocate_vmm(std::size_t length, CUmemAllocationHandleType handle_type)
{
    const CUdevice device = current_device();
    const CUmemAllocationProp properties = properties_for(device, handle_type);
    std::size_t granularity = 0;
    check(driver.cuMemGetAllocationGranularity(&granularity, &properties,
                                               CU_MEM_ALLOC_GRANULARITY_MINIMUM),
          "read the granularity of CUDA VMM memory");
    length = round_up(length, granularity);

    const VmmHandle memory(properties, length);
    VmmRange range(length);
    range.append(memory, length);
    range.open_to(device);
    const Extent extent = extent_at(range.base());
    range.leak();
    return extent;
}

// A device may claim fabric handles and still refuse them, so only trying tells.
std::optional<Extent> attempt_vmm(std::size_t length, CUmemAllocationHandleType handle_type)
{
    try {
        return allocate_vmm(length, handle_type);
    } catch (const Error& error) {
        log(UCS_LOG_LEVEL_DEBUG, format("%s; trying a simpler kind", error.what()).c_str());
        return std::nullopt;
    }
}

Extent allocate_fabric(std::size_t length)
{
    try {
        return allocate_vmm(length, fabric_handle);
    } catch (const Error& error) {
        if (error.status() == UCS_ERR_NO_MEMORY) {
            throw;
        }
        throw Error(UCS_ERR_UNSUPPORTED, error.what(),
                    "fabric memory needs CUDA 12.3 and an IMEX channel, so set those up or set "
                    "UCX_CUDA_COPY_ENABLE_FABRIC=try");
    }
}

void free_plain(CUdeviceptr base)
{
    warn_on_failure(driver.cuMemFree_v2(base), "free CUDA memory");
}

Extent allocate_plain(std::size_t length, bool is_managed)
{
    CUdeviceptr base = 0;
    check(is_managed ? driver.cuMemAllocManaged(&base, length, CU_MEM_ATTACH_GLOBAL)
                     : driver.cuMemAlloc_v2(&base, length),
          format("allocate %s of CUDA%s memory", size_text(length).c_str(),
                 is_managed ? " managed" : ""));
    try {
        return extent_at(base);
    } catch (const Error&) {
        free_plain(base);
        throw;
    }
}

Extent allocate_on_device(std::size_t length, Ternary fabric)
{
    if (fabric == Ternary::yes) {
        return allocate_fabric(length);
    }
    std::optional<Extent> extent =
        fabric == Ternary::attempt ? attempt_vmm(length, fabric_handle) : std::nullopt;
    if (!extent) {
        extent = attempt_vmm(length, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    }
    return extent ? *extent : allocate_plain(length, false);
}

} // namespace

Allocation allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options)
{
    check(driver.cuInit(0), "start the CUDA driver");
    if (options.context != nullptr) {
        const ContextScope scope(*options.context);
        // While a stream waits for a value cuMemAlloc can block, and the VMM calls do not.
        return allocation_of(options.has_gates
                                 ? allocate_vmm(length, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
                                 : allocate_plain(length, false),
                             *options.context);
    }
    const GpuContext context = default_context();
    const ContextScope scope(context);
    return allocation_of(type == UCS_MEMORY_TYPE_CUDA && !options.is_private
                             ? allocate_on_device(length, options.exportable)
                             : allocate_plain(length, type != UCS_MEMORY_TYPE_CUDA),
                         context);
}

void release(const Allocation& allocation)
{
    const Extent extent = extent_at(allocation.base);
    if (extent.kind == Kind::pageable || extent.id != allocation.id) {
        return; // It was freed with its context, and the address may have been reused.
    }
    if (extent.kind == Kind::vmm) {
        const RelaxedCaptureMode relaxed;
        const VmmRange unmapped(allocation.base, allocation.length);
    } else {
        const ContextScope scope(allocation.context);
        free_plain(allocation.base);
    }
}

kit::DmaBuf export_dmabuf(const Allocation& allocation, Bytes range, bool /*is_vouched_for*/)
{
    if (allocation.type != UCS_MEMORY_TYPE_CUDA) {
        kit::refuse_dmabuf("it is managed memory");
    }
    const ContextScope scope(allocation.context);
    if (!supports(current_device(), CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) {
        kit::refuse_dmabuf(
            "that needs a data-centre GPU, NVIDIA's open kernel modules and Linux 5.12");
    }
    require_unchanged(allocation);

    const std::uint64_t address = address_of(range.data());
    kit::DmaBuf made{.offset = address % page_size()};
    check(driver.cuMemGetHandleForAddressRange(&made.descriptor, address - made.offset,
                                               round_up(made.offset + range.size(), page_size()),
                                               CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
          "export CUDA memory as a DMA-BUF");
    return made;
}

} // namespace weft::uct::cuda
