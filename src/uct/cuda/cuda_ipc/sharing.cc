#include "uct/cuda/cuda_ipc/sharing.h"

#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"
#include "uct/cuda/base/vmm.h"
#include "uct/cuda/cuda_ipc/pools.h"

#include <fcntl.h>

#include <atomic>
#include <cstring>
#include <memory>

namespace weft::uct::cuda {
namespace {

enum class HandleKind : std::uint8_t { legacy = 1, descriptor, fabric };

/// What is in SharedPart::handle. Legacy and fabric handles both have 64 bytes.
struct IpcHandle {
    CUipcMemHandle opaque;
    HandleKind kind;
    std::uint8_t is_pooled = 0; ///< Then the above is the pool's, and `pointer` says where in it.
    CUmemPoolPtrExportData pointer = {};
    CUuuid gpu = {}; ///< Where the memory lies. Each process numbers the GPUs in its own way.
};
static_assert(sizeof(IpcHandle) <= sizeof(SharedPart::handle));

IpcHandle handle_of(const SharedPart& part)
{
    return load<IpcHandle>(part.handle.data());
}

IpcHandle export_plain(const Extent& extent)
{
    IpcHandle handle{{}, HandleKind::legacy};
    check(driver.cuIpcGetMemHandle(&handle.opaque, extent.base), "export CUDA memory");
    return handle;
}

/// `call(where, type)` is the driver's export. A fabric handle comes first, since it needs no
/// descriptor.
template <class Call>
IpcHandle export_shareable(const Extent& extent, int& descriptor, const Call& call)
{
    if ((extent.handle_types & fabric_handle) != 0) {
        IpcHandle handle{{}, HandleKind::fabric};
        const CUresult result = call(&handle.opaque, fabric_handle);
        if (result == CUDA_SUCCESS || extent.handle_types == fabric_handle) {
            check(result, "export CUDA fabric memory");
            return handle;
        }
    }
    int made = -1;
    check(call(&made, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
          "export CUDA memory as a descriptor");
    fcntl(made, F_SETFD, FD_CLOEXEC); // A child that inherited it would hold the memory.
    descriptor = made;
    return {{}, HandleKind::descriptor};
}

IpcHandle export_vmm(const Extent& extent, int& descriptor)
{
    const VmmHandle memory(extent.base);
    return export_shareable(extent, descriptor, [&](void* where, CUmemAllocationHandleType type) {
        return driver.cuMemExportToShareableHandle(where, memory.get(), type, 0);
    });
}

IpcHandle export_pooled(const Extent& extent, int& descriptor)
{
    IpcHandle handle =
        export_shareable(extent, descriptor, [&](void* where, CUmemAllocationHandleType type) {
            return driver.cuMemPoolExportToShareableHandle(where, extent.pool, type, 0);
        });
    handle.is_pooled = 1;
    check(driver.cuMemPoolExportPointer(&handle.pointer, extent.base),
          "export stream-ordered CUDA memory");
    return handle;
}

CUuuid uuid_of(CUdevice device)
{
    CUuuid uuid{};
    check(driver.cuDeviceGetUuid_v2(&uuid, device), "identify a GPU");
    return uuid;
}

struct FarImport {
    std::uint64_t end = 0;
    std::size_t uses = 0; ///< The driver may give one address for several imports.
};
using FarImports = kit::LockedMap<FarImport>; ///< Those from other GPUs, by their bases.
constinit std::atomic<bool> has_far_imports = false;

void note_far_import(std::uint64_t base, std::size_t length)
{
    auto& far = kit::singleton<FarImports>();
    const std::lock_guard held(far.mutex);
    FarImport& known = far.entries[base];
    known = {base + length, known.uses + 1};
    has_far_imports = true;
}

void forget_far_import(std::uint64_t base)
{
    auto& far = kit::singleton<FarImports>();
    const std::lock_guard held(far.mutex);
    if (const auto known = far.entries.find(base);
        known != far.entries.end() && --known->second.uses == 0) {
        far.entries.erase(known);
    }
    has_far_imports = !far.entries.empty();
}

void close_plain(CUdeviceptr base)
{
    warn_on_failure(driver.cuIpcCloseMemHandle(base), "close a peer's CUDA memory");
}

Imported import_plain(const SharedPart& part)
{
    CUdeviceptr base = 0;
    check(driver.cuIpcOpenMemHandle_v2(&base, handle_of(part).opaque,
                                       CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
          "import a peer's CUDA memory");
    try {
        if (!extent_at(base).covers(base, part.length)) {
            kit::refuse_import("it is shorter than the peer says");
        }
    } catch (const Error&) {
        close_plain(base);
        throw;
    }
    return {base, nullptr};
}

/// A handle in the form in which the driver's imports take it.
std::pair<void*, CUmemAllocationHandleType> shareable_form(IpcHandle& handle, int descriptor)
{
    if (handle.kind == HandleKind::fabric) {
        return {&handle.opaque, fabric_handle};
    }
    if (handle.kind != HandleKind::descriptor) {
        kit::refuse_import("its handle is damaged");
    }
    if (descriptor < 0) {
        kit::refuse_import("its descriptor is missing");
    }
    return {pointer_to(descriptor), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
}

Imported import_shareable(const SharedPart& part, int descriptor, bool is_far)
{
    IpcHandle handle = handle_of(part);
    const auto [shared, type] = shareable_form(handle, descriptor);
    if (handle.is_pooled != 0) {
        return {import_pooled({shared, type, handle.pointer}, part.length, is_far), nullptr};
    }
    const VmmHandle memory(shared, type);
    auto range = std::make_unique<VmmRange>(part.length);
    range->append(memory, part.length);
    range->open_to(current_device());
    const std::uint64_t base = range->base();
    return {base, range.release()};
}

} // namespace

SharedPart export_memory(const Allocation& allocation, int& descriptor)
{
    const ContextScope scope(allocation.context);
    const Extent extent = extent_at(allocation.base);
    kit::require_unchanged(allocation, allocation_of(extent, {}));
    IpcHandle handle = extent.kind == Kind::vmm      ? export_vmm(extent, descriptor)
                       : extent.kind == Kind::pooled ? export_pooled(extent, descriptor)
                                                     : export_plain(extent);
    handle.gpu = uuid_of(device_at(extent.ordinal));
    // The application may have mapped something else there meanwhile.
    require_unchanged(allocation);
    SharedPart part{extent.length, {}};
    store(part.handle.data(), handle);
    return part;
}

Imported import_memory(const GpuContext& context, const SharedPart& part, int descriptor)
{
    const ContextScope scope(context);
    const IpcHandle handle = handle_of(part);
    const CUuuid own = uuid_of(current_device());
    const bool is_far = std::memcmp(&own, &handle.gpu, sizeof own) != 0;
    const Imported imported = handle.kind == HandleKind::legacy
                                  ? import_plain(part)
                                  : import_shareable(part, descriptor, is_far);
    if (is_far) {
        guarded_clean_up([&] { note_far_import(imported.base, part.length); });
    }
    return imported;
}

Imported join_imports(const GpuContext& context, std::span<const Bytes> imports)
{
    const ContextScope scope(context);
    std::size_t length = 0;
    for (const Bytes import : imports) {
        length += import.size();
    }
    auto range = std::make_unique<VmmRange>(length);
    for (const Bytes import : imports) {
        range->append(VmmHandle(address_of(import.data())), import.size());
    }
    range->open_to(current_device());
    const std::uint64_t base = range->base();
    return {base, range.release()};
}

bool is_imported_from_other_gpu(std::uint64_t address)
{
    if (!has_far_imports.load(std::memory_order_relaxed)) {
        return false;
    }
    auto& far = kit::singleton<FarImports>();
    const std::lock_guard held(far.mutex);
    const auto after = far.entries.upper_bound(address);
    return after != far.entries.begin() && address < std::prev(after)->second.end;
}

void close_import(const GpuContext& context, const Imported& imported)
{
    forget_far_import(imported.base);
    if (imported.state != nullptr) {
        const RelaxedCaptureMode relaxed;
        delete static_cast<VmmRange*>(imported.state);
    } else if (!close_pooled(context, imported.base) && is_alive(context)) {
        const ContextScope scope(context);
        close_plain(imported.base);
    }
}

} // namespace weft::uct::cuda
