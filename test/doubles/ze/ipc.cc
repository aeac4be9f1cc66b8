// IPC handles, in the two forms that Intel's driver has had.
#include "driver.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

namespace weft::ze_double {
namespace {

struct Handle {
    int descriptor; ///< The owner's. Without `owner`, the importer must put its own there.
    std::uint64_t offset;
    pid_t owner;
};

/// An allocation has a file of its own here, so its offset is a token that must come through.
constexpr std::uint64_t token = 0x0ff5e7;

std::shared_ptr<Physical> memory_named_by(const Handle& handle)
{
    if (!has_trait("handles_name_their_process"))
        return std::make_shared<Physical>(handle.descriptor);
    const std::string path =
        "/proc/" + std::to_string(handle.owner) + "/fd/" + std::to_string(handle.descriptor);
    struct stat status {};
    require(stat(path.c_str(), &status) == 0);
    return std::make_shared<Physical>(
        Physical::Name{handle.owner, handle.descriptor, status.st_ino});
}

} // namespace

ze_result_t zeMemGetIpcHandle(ze_context_handle_t context, const void* base,
                              ze_ipc_mem_handle_t* made)
{
    return call([&] {
        check_context(context);
        const Handle handle{descriptor_for_ipc(range_at(address_of(base), Kind::plain)), token,
                            has_trait("handles_name_their_process") ? getpid() : 0};
        *made = {};
        std::memcpy(made->data, &handle, sizeof handle);
    });
}

// Each call gives a new address, and the descriptor stays the caller's.
ze_result_t zeMemOpenIpcHandle(ze_context_handle_t context, ze_device_handle_t device,
                               ze_ipc_mem_handle_t given, ze_ipc_memory_flags_t /*flags*/,
                               void** base)
{
    return call([&] {
        check_context(context);
        Handle handle{};
        std::memcpy(&handle, given.data, sizeof handle);
        require(handle.offset == token);
        const std::shared_ptr<Physical> memory = memory_named_by(handle);
        // No document says that this call checks, so for a GPU that the caller could have asked
        // about, only the first copy fails.
        require(memory->device >= 0 || can_access_peer(context_of(device)->device, memory->gpu));
        const std::uint64_t placed =
            place(Kind::imported, memory->bytes.size(), context_of(device), memory);
        note_mapping(placed, nullptr, device);
        *base = pointer_to(placed);
    });
}

ze_result_t zeMemCloseIpcHandle(ze_context_handle_t context, const void* base)
{
    return call([&] {
        check_context(context);
        space().remove(range_at(address_of(base), Kind::imported).base);
    });
}

} // namespace weft::ze_double
