#include "uct/cuda/base/pointer.h"

#include "uct/cuda/base/context.h"
#include "uct/gpu/kit/mappings.h"

#include <algorithm>
#include <bit>

namespace weft::uct::cuda {
namespace {

// The driver writes each attribute at its own width, which is at most a word.
static_assert(std::endian::native == std::endian::little);

bool has_host_pointer(std::uint64_t address)
{
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_HOST_POINTER;
    void* pointer = nullptr;
    void* value = static_cast<void*>(&pointer);
    return driver.cuPointerGetAttributes(1, &name, &value, address) == CUDA_SUCCESS &&
           pointer != nullptr;
}

struct Attributes {
    std::uint64_t memory_type;
    std::uint64_t is_managed;
    CUcontext context;
    std::uint64_t ordinal;
    std::uint64_t buffer_id;
    std::uint64_t range_base;
    std::uint64_t range_length;
    std::uint64_t mapping_base;
    std::uint64_t mapping_length;
    std::uint64_t is_legacy_shareable;
    std::uint64_t handle_types;
    CUmemoryPool pool;
    std::uint64_t sync_memops;

    CUresult read(std::uint64_t address)
    {
        std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                         CU_POINTER_ATTRIBUTE_IS_MANAGED,
                         CU_POINTER_ATTRIBUTE_CONTEXT,
                         CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                         CU_POINTER_ATTRIBUTE_BUFFER_ID,
                         CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                         CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                         CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                         CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
                         CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                         CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                         CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                         CU_POINTER_ATTRIBUTE_SYNC_MEMOPS};
        std::array<void*, names.size()> values{
            &memory_type,  &is_managed,   &context,      &ordinal,        &buffer_id,
            &range_base,   &range_length, &mapping_base, &mapping_length, &is_legacy_shareable,
            &handle_types, &pool,         &sync_memops};
        return driver.cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
    }

    Kind kind(std::uint64_t address) const
    {
        if (is_managed != 0) {
            return Kind::managed;
        }
        if (memory_type != CU_MEMORYTYPE_DEVICE && memory_type != CU_MEMORYTYPE_HOST) {
            return Kind::pageable;
        }
        if (memory_type == CU_MEMORYTYPE_HOST &&
            (context != nullptr || has_host_pointer(address))) {
            return context == nullptr && pool == nullptr ? Kind::host_vmm : Kind::pinned;
        }
        if (pool != nullptr) {
            return Kind::pooled;
        }
        return context != nullptr ? Kind::plain : Kind::vmm;
    }
};

/// The driver looks for an unknown address anew for each attribute, so this asks for just one.
bool is_unknown(std::uint64_t address)
{
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void* value = &type;
    return driver.cuPointerGetAttributes(1, &name, &value, address) == CUDA_SUCCESS && type == 0;
}

/// A driver that is not running has given out no memory.
bool means_not_running(CUresult result)
{
    return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
           result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY ||
           result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
}

const char* why_unshareable(const Extent& extent)
{
    if (extent.is_located_on_host) {
        return "it is CUDA memory that is located on the host";
    }
    switch (extent.kind) {
    case Kind::managed:
        return "CUDA cannot share managed memory between processes";
    case Kind::pooled:
        return "it is stream-ordered memory, from a CUDA memory pool";
    case Kind::vmm:
        return (extent.handle_types & (fabric_handle | CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)) !=
                       0
                   ? nullptr
                   : "it was made by cuMemCreate with no shareable handle type";
    default:
        return extent.is_legacy_shareable ? nullptr : "the CUDA driver has no IPC handle for it";
    }
}

/// Adds the VMM mapping that follows. It is false if there is none.
bool extend(Allocation& allocation, const Extent& first)
{
    const Extent next = extent_at(allocation.base + allocation.length);
    if (!next.is_mapping()) {
        return false;
    }
    // The driver picks the way to copy a range by its first byte, and may crash on the rest.
    if (next.kind != first.kind || next.is_located_on_host != first.is_located_on_host) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "cannot use a CUDA VMM buffer that is host memory only in part; pass each "
                    "part on its own");
    }
    allocation.length += next.length;
    allocation.id = kit::joint_id(allocation.id, next.id);
    if (allocation.unshareable == nullptr) {
        allocation.unshareable = next.ordinal == first.ordinal ? why_unshareable(next)
                                                               : "it is spread over several GPUs";
    }
    return true;
}

bool has_access_to_all(int ordinal, const Allocation& allocation)
{
    const CUdevice device = device_at(ordinal);
    for (std::uint64_t next = allocation.base; next < allocation.base + allocation.length;) {
        const Extent mapping = extent_at(next);
        if (mapping.kind != Kind::vmm || !has_access(device, mapping)) {
            return false;
        }
        next = mapping.end();
    }
    return true;
}

/// VMM memory may lie on one GPU and be open only to another. With one GPU there is no choice.
int gpu_for_vmm(const Allocation& allocation, int home)
{
    int count = 0;
    check(driver.cuDeviceGetCount(&count), "count the CUDA devices");
    for (int step = 0; step < count; ++step) {
        const int ordinal = (std::max(home, 0) + step) % count;
        if (count == 1 || has_access_to_all(ordinal, allocation)) {
            return ordinal;
        }
    }
    throw Error(UCS_ERR_INVALID_PARAM, "cannot use CUDA VMM memory: no GPU has access to all of "
                                       "the buffer; give it to one with cuMemSetAccess");
}

GpuContext context_for(const Extent& first, const Allocation& allocation)
{
    if (first.context != nullptr) {
        return context_of(first.context);
    }
    return primary_context(first.kind == Kind::vmm ? gpu_for_vmm(allocation, first.ordinal)
                                                   : first.ordinal);
}

} // namespace

bool has_access(CUdevice device, const Extent& mapping)
{
    CUmemLocation location{};
    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    location.id = device;
    unsigned long long flags = 0;
    return driver.cuMemGetAccess(&flags, &location, mapping.base) != CUDA_SUCCESS ||
           flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

Extent extent_at(std::uint64_t address)
{
    Attributes found{};
    const CUresult result = found.read(address);
    if (means_not_running(result)) {
        return {};
    }
    check(result, "ask the CUDA driver about an address");
    // For VMM memory the "range" is the whole reservation, holes included. For other memory the
    // "mapping" is a block that the driver shares out among small allocations.
    const Kind kind = found.kind(address);
    const bool is_mapping = Extent{kind}.is_mapping();
    return {.kind = kind,
            .is_legacy_shareable = found.is_legacy_shareable != 0,
            .is_located_on_host = found.memory_type == CU_MEMORYTYPE_HOST,
            .has_sync_memops = found.sync_memops != 0,
            .ordinal = static_cast<int>(found.ordinal),
            .context = found.context,
            .base = is_mapping ? found.mapping_base : found.range_base,
            .length = is_mapping ? found.mapping_length : found.range_length,
            .id = found.buffer_id,
            .handle_types = found.handle_types};
}

Allocation allocation_of(const Extent& extent, const GpuContext& context)
{
    return {.type =
                extent.kind == Kind::managed ? UCS_MEMORY_TYPE_CUDA_MANAGED : UCS_MEMORY_TYPE_CUDA,
            .context = context,
            .base = extent.base,
            .length = extent.length,
            .id = extent.id,
            .unshareable = why_unshareable(extent),
            // Pool memory may have the attribute, and still ignores it for some copies.
            .has_async_memops = extent.kind != Kind::managed &&
                                (extent.kind != Kind::plain || !extent.has_sync_memops)};
}

Allocation classify(std::uint64_t address, std::size_t length)
{
    const Extent first = is_unknown(address) ? Extent{} : extent_at(address);
    if (first.is_host() && !first.is_mapping()) {
        return {};
    }
    Allocation allocation = allocation_of(first, {});
    const std::uint64_t offset = address - first.base;
    for (std::size_t parts = 1; allocation.length - offset < length; ++parts) {
        if (!first.is_mapping() || !extend(allocation, first)) {
            kit::throw_overrun("CUDA", address, length, allocation.length - offset);
        }
        if (parts == max_shared_parts) {
            allocation.unshareable = "it spans too many cuMemCreate handles";
        }
    }
    if (first.is_host()) {
        return {};
    }
    allocation.context = context_for(first, allocation);
    return allocation;
}

void require_unchanged(const Allocation& allocation)
{
    kit::require_unchanged("CUDA", allocation, classify(allocation.base, allocation.length));
}

} // namespace weft::uct::cuda
