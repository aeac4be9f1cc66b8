#include "uct/cuda/cuda_ipc/sharing.h"

#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"
#include "uct/cuda/base/vmm.h"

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

IpcHandle export_vmm(const Extent& extent, int& descriptor)
{
    const VmmHandle memory(extent.base);
    if ((extent.handle_types & fabric_handle) != 0) {
        IpcHandle handle{{}, HandleKind::fabric};
        const CUresult result =
            driver.cuMemExportToShareableHandle(&handle.opaque, memory.get(), fabric_handle, 0);
        if (result == CUDA_SUCCESS || extent.handle_types == fabric_handle) {
            check(result, "export CUDA fabric memory");
            return handle;
        }
    }
    int made = -1;
    check(driver.cuMemExportToShareableHandle(&made, memory.get(),
                                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
          "export CUDA VMM memory");
    fcntl(made, F_SETFD, FD_CLOEXEC); // A child that inherited it would hold the memory.
    descriptor = made;
    return {{}, HandleKind::descriptor};
}

CUuuid uuid_of(CUdevice device)
{
    CUuuid uuid{};
    check(driver.cuDeviceGetUuid_v2(&uuid, device), "identify a GPU");
    return uuid;
}

/// The ends of the imports from other GPUs, by their bases.
struct FarImports : kit::LockedMap<std::uint64_t> {};
constinit std::atomic<bool> has_far_imports = false;

void note_far_import(std::uint64_t base, std::size_t length)
{
    auto& far = kit::singleton<FarImports>();
    const std::lock_guard held(far.mutex);
    far.entries[base] = base + length;
    has_far_imports = true;
}

void forget_far_import(std::uint64_t base)
{
    auto& far = kit::singleton<FarImports>();
    const std::lock_guard held(far.mutex);
    far.entries.erase(base);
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

VmmHandle import_handle(const SharedPart& part, int descriptor)
{
    IpcHandle handle = handle_of(part);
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

Imported import_vmm(const SharedPart& part, int descriptor)
{
    const VmmHandle memory = import_handle(part, descriptor);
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
    IpcHandle handle =
        extent.kind == Kind::vmm ? export_vmm(extent, descriptor) : export_plain(extent);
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
    const Imported imported =
        handle.kind == HandleKind::legacy ? import_plain(part) : import_vmm(part, descriptor);
    if (std::memcmp(&own, &handle.gpu, sizeof own) != 0) {
        guarded_clean_up([&] { note_far_import(imported.base, part.length); });
    }
    return imported;
}

bool is_imported_from_other_gpu(std::uint64_t address)
{
    if (!has_far_imports.load(std::memory_order_relaxed)) {
        return false;
    }
    auto& far = kit::singleton<FarImports>();
    const std::lock_guard held(far.mutex);
    const auto after = far.entries.upper_bound(address);
    return after != far.entries.begin() && address < std::prev(after)->second;
}

void close_import(const GpuContext& context, const Imported& imported)
{
    forget_far_import(imported.base);
    if (imported.state != nullptr) {
        const RelaxedCaptureMode relaxed;
        delete static_cast<VmmRange*>(imported.state);
    } else if (is_alive(context)) {
        const ContextScope scope(context);
        close_plain(imported.base);
    }
}

} // namespace weft::uct::cuda
