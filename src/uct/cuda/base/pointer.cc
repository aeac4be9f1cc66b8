#include "uct/cuda/base/pointer.h"

#include "uct/cuda/base/context.h"
#include "uct/gpu/kit/mappings.h"

#include <algorithm>
#include <bit>

namespace weft::uct::cuda {
namespace {

// The driver writes each attribute at its own width, which is at most a word.
static_assert(std::endian::native == std::endian::little);

/// Nothing if the driver will not say.
std::optional<std::uint64_t> attribute_of(std::uint64_t address, CUpointer_attribute name)
{
    std::uint64_t value = 0;
    void* where = &value;
    const CUresult result = driver.cuPointerGetAttributes(1, &name, &where, address);
    return result == CUDA_SUCCESS ? std::optional(value) : std::nullopt;
}

/// An extent, and the further attributes from which its kind is told.
struct Attributes : Extent {
    std::uint64_t memory_type = 0;
    std::uint64_t is_managed = 0;
    std::uint64_t mapping_base = 0;
    std::uint64_t mapping_length = 0;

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
            &memory_type,  &is_managed, &context,        &ordinal,        &id,
            &base,         &length,     &mapping_base,   &mapping_length, &is_legacy_shareable,
            &handle_types, &pool,       &has_sync_memops};
        return driver.cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
    }

    Kind find_kind(std::uint64_t address) const
    {
        if (is_managed != 0) {
            return Kind::managed;
        }
        if (memory_type != CU_MEMORYTYPE_DEVICE && memory_type != CU_MEMORYTYPE_HOST) {
            return Kind::pageable;
        }
        if (memory_type == CU_MEMORYTYPE_HOST &&
            (context != nullptr ||
             attribute_of(address, CU_POINTER_ATTRIBUTE_HOST_POINTER).value_or(0) != 0)) {
            return context == nullptr && pool == nullptr ? Kind::host_vmm : Kind::pinned;
        }
        if (pool != nullptr) {
            return Kind::pooled;
        }
        return context != nullptr ? Kind::plain : Kind::vmm;
    }
};

/// A driver that is not running has given out no memory, so every address is then host memory.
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
    const bool has_handle =
        (extent.handle_types & (fabric_handle | CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)) != 0;
    switch (extent.kind) {
    case Kind::managed:
        return "CUDA cannot share managed memory between processes";
    case Kind::pooled:
        return has_handle ? nullptr
                          : "it is stream-ordered memory, from a CUDA memory pool with no "
                            "shareable handle type";
    case Kind::vmm:
        return has_handle ? nullptr : "it was made by cuMemCreate with no shareable handle type";
    default:
        return extent.is_legacy_shareable != 0 ? nullptr
                                               : "the CUDA driver has no IPC handle for it";
    }
}

bool has_fabric_handle(const Extent& extent)
{
    return (extent.kind == Kind::vmm || extent.kind == Kind::pooled) &&
           (extent.handle_types & fabric_handle) != 0 && !extent.is_located_on_host;
}

/// The VMM mapping that follows an allocation, if any. It may make the allocation unshareable.
std::optional<Allocation> next_mapping(Allocation& allocation, const Extent& first)
{
    const Extent next =
        first.is_mapping() ? extent_at(allocation.base + allocation.length) : Extent{};
    if (!next.is_mapping()) {
        return {};
    }
    // The driver picks the way to copy a range by its first byte, and may crash on the rest.
    if (next.kind != first.kind || next.is_located_on_host != first.is_located_on_host) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "cannot use a CUDA VMM buffer that is host memory only in part; pass each "
                    "part on its own");
    }
    if (allocation.unshareable == nullptr) {
        allocation.unshareable = next.ordinal == first.ordinal ? why_unshareable(next)
                                                               : "it is spread over several GPUs";
    }
    allocation.has_fabric_handle = allocation.has_fabric_handle && has_fabric_handle(next);
    return allocation_of(next, {});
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
    found.kind = found.find_kind(address);
    found.is_located_on_host = found.memory_type == CU_MEMORYTYPE_HOST;
    // For VMM memory the "range" is the whole reservation, holes included. For other memory the
    // "mapping" is a block that the driver shares out among small allocations.
    if (found.is_mapping()) {
        found.base = found.mapping_base;
        found.length = found.mapping_length;
    }
    return found;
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
                                (extent.kind != Kind::plain || extent.has_sync_memops == 0),
            .has_fabric_handle = has_fabric_handle(extent)};
}

Allocation classify(std::uint64_t address, std::size_t length)
{
    // The driver searches anew for each attribute of an unknown address, so one is asked for first.
    const bool is_unknown = attribute_of(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == 0U;
    const Extent first = is_unknown ? Extent{} : extent_at(address);
    if (first.is_host() && !first.is_mapping()) {
        return {};
    }
    Allocation allocation = allocation_of(first, {});
    kit::span_mappings(allocation, address, length,
                       [&](std::uint64_t /*base*/) { return next_mapping(allocation, first); });
    if (first.is_host()) {
        return {};
    }
    allocation.context = context_for(first, allocation);
    return allocation;
}

void require_unchanged(const Allocation& allocation)
{
    kit::require_unchanged(allocation, classify(allocation.base, allocation.length));
}

} // namespace weft::uct::cuda
