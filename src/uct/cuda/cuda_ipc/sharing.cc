#include "uct/cuda/cuda_ipc/sharing.h"

#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"
#include "uct/cuda/base/vmm.h"

#include <fcntl.h>

#include <memory>

namespace weft::uct::cuda {
namespace {

enum class HandleKind : std::uint8_t { legacy = 1, descriptor, fabric };

/// What is in SharedPart::handle. Legacy and fabric handles both have 64 bytes.
struct IpcHandle {
    CUipcMemHandle opaque;
    HandleKind kind;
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

SharedPart export_part(std::uint64_t address, int& descriptor)
{
    const Extent extent = extent_at(address);
    SharedPart part{extent.length, {}};
    store(part.handle.data(),
          extent.kind == Kind::vmm ? export_vmm(extent, descriptor) : export_plain(extent));
    return part;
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

std::size_t total_length(std::span<const SharedPart> parts)
{
    std::size_t total = 0;
    for (const SharedPart& part : parts) {
        if (part.length == 0 || __builtin_add_overflow(total, part.length, &total)) {
            kit::refuse_import("its length is impossible");
        }
    }
    return total;
}

Imported import_vmm(std::span<const SharedPart> parts, std::span<const int> descriptors)
{
    auto range = std::make_unique<VmmRange>(total_length(parts));
    for (std::size_t i = 0; i < parts.size(); ++i) {
        range->append(import_handle(parts[i], i < descriptors.size() ? descriptors[i] : -1),
                      parts[i].length);
    }
    range->open_to(current_device());
    const std::uint64_t base = range->base();
    return {base, range.release()};
}

} // namespace

std::size_t export_memory(const Allocation& allocation, std::span<SharedPart> parts,
                          std::span<int> descriptors)
{
    const ContextScope scope(allocation.context);
    require_unchanged(allocation);
    std::size_t count = 0;
    for (std::uint64_t done = 0; done < allocation.length; done += parts[count++].length) {
        if (count == parts.size()) {
            throw Error(UCS_ERR_EXCEEDS_LIMIT, "cannot export CUDA memory: it has too many parts");
        }
        parts[count] = export_part(allocation.base + done, descriptors[count]);
    }
    return count;
}

Imported import_memory(const GpuContext& context, std::span<const SharedPart> parts,
                       std::span<const int> descriptors)
{
    if (parts.empty()) {
        kit::refuse_import("it has no parts");
    }
    const ContextScope scope(context);
    const bool is_plain = parts.size() == 1 && handle_of(parts[0]).kind == HandleKind::legacy;
    return is_plain ? import_plain(parts[0]) : import_vmm(parts, descriptors);
}

void close_import(const GpuContext& context, const Imported& imported)
{
    if (imported.state != nullptr) {
        const RelaxedCaptureMode relaxed;
        delete static_cast<VmmRange*>(imported.state);
    } else if (is_alive(context)) {
        const ContextScope scope(context);
        close_plain(imported.base);
    }
}

} // namespace weft::uct::cuda
