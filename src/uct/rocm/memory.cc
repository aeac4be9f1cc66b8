#include "uct/rocm/memory.h"

#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "uct/rocm/pointer.h"

#include <memory>
#include <optional>

namespace weft::uct::rocm {
namespace {

void free_memory(void* base)
{
    warn_on_failure(hip.hipFree(base), "free ROCm memory");
}

void close_handle(void* base)
{
    warn_on_failure(hip.hipIpcCloseMemHandle(base), "close a peer's ROCm memory");
}

/// Memory that is given back unless it is released.
using Held = std::unique_ptr<void, void (*)(void*)>;

/// The only flag that the call takes, hipIpcMemLazyEnablePeerAccess, was 0 before it became 1.
Held open_handle(const hipIpcMemHandle_t& handle)
{
    void* base = nullptr;
    hipError_t result = clear_last_error(hip.hipIpcOpenMemHandle(&base, handle, 1));
    if (result == hipErrorInvalidValue && version().major < 6) {
        result = hip.hipIpcOpenMemHandle(&base, handle, 0);
    }
    check(result, "import a peer's ROCm memory");
    return {base, close_handle};
}

} // namespace

Allocation allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options)
{
    count_gpus();
    std::optional<DeviceScope> scope;
    if (options.context != nullptr) {
        scope.emplace(*options.context);
    }
    const RelaxedCaptureMode relaxed;
    void* base = nullptr;
    check(type == UCS_MEMORY_TYPE_ROCM ? hip.hipMalloc(&base, length)
                                       : hip.hipMallocManaged(&base, length, hipMemAttachGlobal),
          format("allocate %s of %s memory", size_text(length).c_str(), memory_type_names[type]));
    Held held(base, free_memory);
    Allocation allocation = allocation_at(address_of(base));
    if (allocation.type != type) {
        throw Error(UCS_ERR_UNSUPPORTED, format("cannot allocate %s memory: this GPU has none",
                                                memory_type_names[type]));
    }
    allocation.base = address_of(held.release());
    return allocation;
}

void release(const Allocation& allocation)
{
    const RelaxedCaptureMode relaxed;
    // A reset of its GPU may have freed it, and the address may have been reused.
    if (const Allocation now = allocation_at(allocation.base);
        now.type == allocation.type && now.id == allocation.id) {
        free_memory(pointer_to(allocation.base));
    }
}

SharedPart export_memory(const Allocation& allocation, int& /*descriptor*/)
{
    const DeviceScope scope(allocation.context);
    kit::require_unchanged(allocation, allocation_at(allocation.base));
    hipIpcMemHandle_t handle{};
    check(hip.hipIpcGetMemHandle(&handle, pointer_to(allocation.base)), "export ROCm memory");
    static_assert(sizeof(handle) <= sizeof(SharedPart::handle));
    SharedPart part{allocation.length, {}};
    store(part.handle.data(), handle);
    return part;
}

Imported import_memory(const GpuContext& context, const SharedPart& part, int /*descriptor*/)
{
    const DeviceScope scope(context);
    Held held = open_handle(load<hipIpcMemHandle_t>(part.handle.data()));
    const kit::AddressRange range = range_at(address_of(held.get()));
    const std::uint64_t offset = address_of(held.get()) - address_of(range.base);
    if (offset >= range.length || part.length > range.length - offset) {
        kit::refuse_import("it is shorter than the peer says");
    }
    return {address_of(held.release()), nullptr};
}

void close_import(const GpuContext& context, const Imported& imported)
{
    const DeviceScope scope(context);
    close_handle(pointer_to(imported.base));
}

void require_dmabuf_support()
{
    if (hip.hsa.export_dmabuf == nullptr) {
        kit::refuse_dmabuf("this ROCm lacks hsa_amd_portable_export_dmabuf, which ROCm 6 has");
    }
}

kit::DmaBuf export_dmabuf(const Allocation& allocation, Bytes range, bool /*is_vouched_for*/)
{
    if (allocation.type != UCS_MEMORY_TYPE_ROCM) {
        kit::refuse_dmabuf("it is managed memory");
    }
    if (allocation.id == no_id) {
        kit::refuse_dmabuf("it came straight from HSA, so nothing tells when it has been freed; "
                           "allocate it with hipMalloc");
    }
    require_dmabuf_support();
    if (const std::size_t first = range_at(allocation.base).length;
        first != 0 && first < allocation.length) {
        kit::refuse_dmabuf("it spans several mappings of virtual memory");
    }
    kit::require_unchanged(allocation, allocation_at(allocation.base));
    kit::DmaBuf made;
    if (const int status =
            hip.hsa.export_dmabuf(range.data(), range.size(), &made.descriptor, &made.offset)) {
        kit::refuse_dmabuf(format("hsa_status_t 0x%x", static_cast<unsigned>(status)),
                           "that needs a recent amdgpu kernel module");
    }
    return made;
}

} // namespace weft::uct::rocm
