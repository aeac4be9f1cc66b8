#include "uct/ze/sharing.h"

#include "uct/gpu/kit/mappings.h"
#include "uct/ze/descriptors.h"
#include "uct/ze/machine.h"
#include "uct/ze/memory.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <cstring>

namespace weft::uct::ze {
namespace {

/// What is in SharedPart::handle.
struct IpcHandle {
    ze_ipc_mem_handle_t opaque;
    Uuid gpu;
    /// If `opaque` names its process, the namespace in which that ID holds. Otherwise 0.
    std::uint64_t pid_namespace;
};
static_assert(sizeof(IpcHandle) <= sizeof(SharedPart::handle));

int descriptor_in(const ze_ipc_mem_handle_t& handle)
{
    return load<int>(bytes_of(handle).data());
}

/// Intel's driver puts the ID after two words: the descriptor, and the memory's offset in it.
bool names_this_process(const ze_ipc_mem_handle_t& handle)
{
    return load<pid_t>(bytes_of(handle).data() + 2 * sizeof(std::uint64_t)) == getpid();
}

std::uint64_t pid_namespace()
{
    struct stat status {};
    if (stat("/proc/self/ns/pid", &status) != 0) {
        throw Error(UCS_ERR_UNSUPPORTED, "cannot share Level Zero memory: /proc is not mounted");
    }
    return status.st_ino;
}

ze_ipc_mem_handle_t ask_for_handle(const Allocation& allocation)
{
    ze_ipc_mem_handle_t handle{};
    check(loader.zeMemGetIpcHandle(Gpu::at(allocation.context).platform.context(),
                                   pointer_to(allocation.base), &handle),
          "export Level Zero memory");
    return handle;
}

/// The driver may keep a descriptor until the memory is freed, and the application needs some too.
/// A new descriptor gets the lowest free number, so all below it are taken.
void require_spare_descriptors()
{
    rlimit limit{};
    const Fd probe(open("/", O_PATH | O_CLOEXEC));
    if (!probe || (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
                   static_cast<rlim_t>(probe.get()) >= limit.rlim_cur / 4 * 3)) {
        throw Error(UCS_ERR_EXCEEDS_LIMIT,
                    "cannot export Level Zero memory: three quarters of this process's "
                    "descriptors are in use",
                    "raise 'ulimit -n'");
    }
}

/// GPUs of two drivers have none.
bool has_peer_access(const Gpu& gpu, const Gpu& owner)
{
    ze_bool_t can_access = 0;
    if (&gpu != &owner && &gpu.platform == &owner.platform) {
        check(loader.zeDeviceCanAccessPeer(gpu.handle, owner.handle, &can_access),
              "ask whether a Level Zero GPU reaches another's memory");
    }
    return &gpu == &owner || can_access != 0;
}

/// The driver is left to judge a GPU that this process does not see.
void require_peer_access(const Gpu& gpu, const Uuid& owner)
{
    for (const Platform& platform : running_machine()->platforms) {
        for (const Gpu& other : platform.gpus) {
            if (other.uuid == owner && !has_peer_access(gpu, other)) {
                kit::refuse_import("the two GPUs have no peer access");
            }
        }
    }
}

void close_handle(const Gpu& gpu, void* base)
{
    const ze_result_t result = loader.zeMemCloseIpcHandle(gpu.platform.context(), base);
    // An exiting process shuts the driver down, and that closes everything.
    check(result == ZE_RESULT_ERROR_UNINITIALIZED ? ZE_RESULT_SUCCESS : result,
          "close a peer's Level Zero memory");
}

/// A short allocation may lie within a longer one that the driver has shared out.
bool holds(const Gpu& gpu, void* base, std::uint64_t length)
{
    kit::AddressRange range;
    const ze_result_t result =
        loader.zeMemGetAddressRange(gpu.platform.context(), base, &range.base, &range.length);
    const std::uint64_t offset = address_of(base) - address_of(range.base);
    return result == ZE_RESULT_SUCCESS && offset < range.length && length <= range.length - offset;
}

} // namespace

SharedPart export_memory(const Allocation& allocation, int& descriptor)
{
    kit::require_unchanged(allocation, classify(allocation.base, 1));
    require_spare_descriptors();
    const ze_ipc_mem_handle_t opaque = ask_for_handle(allocation);
    const int again = descriptor_in(ask_for_handle(allocation));
    const bool is_fetched = names_this_process(opaque);
    Fd file = own_descriptor_of(descriptor_in(opaque), again);
    if (is_fetched && again != descriptor_in(opaque)) {
        throw Error(UCS_ERR_UNSUPPORTED, "cannot export Level Zero memory: the driver does not "
                                         "keep the descriptor that its handle names");
    }
    if (length_of(file) < allocation.length) {
        throw Error(UCS_ERR_UNSUPPORTED,
                    "cannot export Level Zero memory: its descriptor is "
                    "shorter than it is, as when it spans a GPU's tiles",
                    "set ZE_FLAT_DEVICE_HIERARCHY=FLAT");
    }
    // The application may have freed it meanwhile, and been given the address again.
    kit::require_unchanged(allocation, classify(allocation.base, 1));
    SharedPart part{allocation.length, {}};
    store(part.handle.data(),
          IpcHandle{opaque, Gpu::at(allocation.context).uuid, is_fetched ? pid_namespace() : 0});
    descriptor = file.release();
    return part;
}

Imported import_memory(const GpuContext& context, const SharedPart& part, int descriptor)
{
    const Gpu& gpu = Gpu::at(context);
    auto handle = load<IpcHandle>(part.handle.data());
    if (descriptor < 0) {
        kit::refuse_import("its descriptor is missing");
    }
    if (handle.pid_namespace == 0) {
        std::memcpy(handle.opaque.data, &descriptor, sizeof descriptor);
    } else if (handle.pid_namespace != pid_namespace()) {
        kit::refuse_import("its handle names a process in another PID namespace");
    }
    require_peer_access(gpu, handle.gpu);
    void* base = nullptr;
    check(loader.zeMemOpenIpcHandle(gpu.platform.context(), gpu.handle, handle.opaque, 0, &base),
          "import a peer's Level Zero memory");
    if (!holds(gpu, base, part.length)) {
        close_handle(gpu, base);
        kit::refuse_import("it is shorter than the peer says");
    }
    return {address_of(base), nullptr};
}

void close_import(const GpuContext& context, const Imported& imported)
{
    close_handle(Gpu::at(context), pointer_to(imported.base));
}

void check_access(const GpuContext& context, Accessor /*accessor*/, Bytes range)
{
    const Allocation memory = classify(address_of(range.data()), range.size());
    if (memory.type == UCS_MEMORY_TYPE_ZE_DEVICE &&
        !has_peer_access(Gpu::at(context), Gpu::at(memory.context))) {
        throw Error(UCS_ERR_UNREACHABLE, "the two Level Zero GPUs have no peer access");
    }
}

} // namespace weft::uct::ze
