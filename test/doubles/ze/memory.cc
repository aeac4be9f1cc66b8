// The calls that allocate, describe, pin and export memory.
#include "doubles/gpu/controls.h"
#include "driver.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weft::ze_double {
namespace {

/// A descriptor of the driver's own, which it gives each time that it is asked.
struct Kept {
    int descriptor = -1;
    ino_t inode = 0;
};

/// What a Range does not say of an allocation.
struct Details {
    ze_context_handle_t owner;
    ze_device_handle_t device;
    bool is_exportable;
    Kept for_export = {};
    Kept for_ipc = {};
};

using AllDetails = std::map<std::uint64_t, Details>;

ino_t inode_of(int descriptor)
{
    struct stat status {};
    fstat(descriptor, &status);
    return status.st_ino;
}

bool asks_for_export(const void* next)
{
    if (next == nullptr)
        return false;
    const auto& request = checked(static_cast<const ze_external_memory_export_desc_t*>(next),
                                  ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);
    insist(!has_trait("no_dmabuf"), "an export was asked for that the device does not offer",
           ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
    require(request.flags == ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF && !has_trait("refuses_export"),
            ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
    return true;
}

bool asks_for_export(const ze_host_mem_alloc_desc_t* description)
{
    return asks_for_export(checked(description, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC).pNext);
}

bool asks_for_export(const ze_device_mem_alloc_desc_t* description)
{
    return asks_for_export(checked(description, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC).pNext);
}

void* remember(std::uint64_t base, const Details& details)
{
    the<AllDetails>().insert_or_assign(base, details);
    return pointer_to(base);
}

std::uint64_t allocate_on_host(std::size_t size)
{
    const auto physical = unshared_memory(0, size);
    const std::uint64_t base = place(Kind::host, size, nullptr, physical, all_devices);
    if (mmap(pointer_to(base), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             physical->name().descriptor, 0) == MAP_FAILED) {
        throw std::bad_alloc();
    }
    return base;
}

/// The hazard: as long as the memory, and with other bytes in it.
int make_decoy(std::size_t size)
{
    const int descriptor = memfd_create("ze-double-decoy", MFD_CLOEXEC);
    require(descriptor >= 0 && ftruncate(descriptor, round_up(size, page)) == 0,
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    return descriptor;
}

int make_descriptor(const Range& range, bool is_genuine)
{
    if (has_trait("short_descriptors"))
        return make_decoy(range.size / 2);
    return is_genuine ? range.physical->share() : make_decoy(range.size);
}

void check_descriptor(const Kept& kept)
{
    insist(inode_of(kept.descriptor) == kept.inode, "a descriptor of the driver's was closed",
           ZE_RESULT_ERROR_UNKNOWN);
}

int give_descriptor(const Range& range, bool is_genuine, Kept& kept)
{
    if (has_trait("gives_descriptors_away"))
        return make_descriptor(range, is_genuine);
    if (kept.descriptor < 0) {
        kept.descriptor = make_descriptor(range, is_genuine);
        kept.inode = inode_of(kept.descriptor);
    }
    check_descriptor(kept);
    return kept.descriptor;
}

void export_dmabuf(const Range& range, Details& details, void* next)
{
    auto* request = static_cast<ze_external_memory_export_fd_t*>(next);
    require(checked(request, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD).flags ==
                    ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF &&
                range.kind != Kind::managed,
            ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
    count_dmabuf();
    request->fd = give_descriptor(range, details.is_exportable, details.for_export);
}

Range* allocation_around(const void* pointer)
{
    Range* range = space().find(address_of(pointer));
    return range != nullptr && range->kind != Kind::pinned ? range : nullptr;
}

ze_memory_type_t type_of(const Range& range)
{
    return range.kind == Kind::host      ? ZE_MEMORY_TYPE_HOST
           : range.kind == Kind::managed ? ZE_MEMORY_TYPE_SHARED
                                         : ZE_MEMORY_TYPE_DEVICE;
}

ze_result_t zeMemAllocHost(ze_context_handle_t context, const ze_host_mem_alloc_desc_t* host,
                           size_t size, size_t /*alignment*/, void** base)
{
    return call([&] {
        check_context(context);
        const bool is_exportable = asks_for_export(host);
        *base = remember(allocate_on_host(size), {context, nullptr, is_exportable});
    });
}

ze_result_t zeMemAllocDevice(ze_context_handle_t context, const ze_device_mem_alloc_desc_t* kind,
                             size_t size, size_t /*alignment*/, ze_device_handle_t device,
                             void** base)
{
    return call([&] {
        check_context(context);
        const bool is_exportable = asks_for_export(kind);
        *base =
            remember(allocate_plain(context_of(device), size), {context, device, is_exportable});
    });
}

ze_result_t zeMemAllocShared(ze_context_handle_t context, const ze_device_mem_alloc_desc_t* kind,
                             const ze_host_mem_alloc_desc_t* host, size_t size,
                             size_t /*alignment*/, ze_device_handle_t device, void** base)
{
    return call([&] {
        check_context(context);
        insist(!asks_for_export(kind) && !asks_for_export(host),
               "shared memory was asked to be exportable", ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
        Context* home = device != nullptr ? context_of(device) : nullptr;
        *base = remember(allocate_managed(home, size), {context, device, false});
    });
}

ze_result_t zeMemFree(ze_context_handle_t context, void* base)
{
    return call([&] {
        auto entry = the<AllDetails>().extract(address_of(base));
        insist(!entry.empty() && entry.mapped().owner == context,
               "memory was freed that is not an allocation of that context");
        for (const Kept& kept : {entry.mapped().for_export, entry.mapped().for_ipc}) {
            if (kept.descriptor >= 0) {
                check_descriptor(kept);
                close(kept.descriptor);
            }
        }
        space().remove(address_of(base));
        used_memory(0); // Host memory is free only now that it is unmapped, and this notices.
    });
}

// As in Intel's driver, every context knows the allocations of all.
ze_result_t zeMemGetAllocProperties(ze_context_handle_t context, const void* pointer,
                                    ze_memory_allocation_properties_t* properties,
                                    ze_device_handle_t* device)
{
    return call([&] {
        check_context(context);
        checked(properties, ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
        const Range* range = allocation_around(pointer);
        properties->type = range != nullptr ? type_of(*range) : ZE_MEMORY_TYPE_UNKNOWN;
        if (range == nullptr)
            return;
        Details& details = the<AllDetails>().at(range->base);
        properties->id = range->id;
        properties->pageSize = page;
        if (device != nullptr)
            *device = details.device;
        if (properties->pNext != nullptr)
            export_dmabuf(*range, details, properties->pNext);
    });
}

ze_result_t zeMemGetAddressRange(ze_context_handle_t context, const void* pointer, void** base,
                                 size_t* size)
{
    return call([&] {
        check_context(context);
        const Range* range = allocation_around(pointer);
        require(range != nullptr);
        *base = pointer_to(range->base);
        *size = range->size;
    });
}

} // namespace

void note_mapping(std::uint64_t base, ze_context_handle_t context, ze_device_handle_t device)
{
    remember(base, {context, device, false});
}

int descriptor_for_ipc(const Range& range)
{
    return give_descriptor(range, true, the<AllDetails>().at(range.base).for_ipc);
}

ze_result_t zexDriverImportExternalPointer(ze_driver_handle_t /*driver*/, void* start, size_t size)
{
    return call([&] { pin(nullptr, start, size, true, ZE_RESULT_ERROR_OVERLAPPING_REGIONS); });
}

ze_result_t zexDriverReleaseImportedPointer(ze_driver_handle_t /*driver*/, void* start)
{
    return call([&] { unpin(start, ZE_RESULT_ERROR_INVALID_ARGUMENT); });
}

} // namespace weft::ze_double

std::uint64_t gpu_double_free_memory()
{
    using namespace weft::gpu_double;
    const std::lock_guard guard(the<Driver>().lock);
    return device_capacity - used_memory(0);
}

ze_result_t zeGetMemProcAddrTable(ze_api_version_t /*version*/, ze_mem_dditable_t* pDdiTable)
{
    namespace own = weft::ze_double;
    pDdiTable->pfnAllocHost = own::zeMemAllocHost;
    pDdiTable->pfnAllocDevice = own::zeMemAllocDevice;
    pDdiTable->pfnAllocShared = own::zeMemAllocShared;
    pDdiTable->pfnFree = own::zeMemFree;
    pDdiTable->pfnGetAllocProperties = own::zeMemGetAllocProperties;
    pDdiTable->pfnGetAddressRange = own::zeMemGetAddressRange;
    pDdiTable->pfnGetIpcHandle = own::zeMemGetIpcHandle;
    pDdiTable->pfnOpenIpcHandle = own::zeMemOpenIpcHandle;
    pDdiTable->pfnCloseIpcHandle = own::zeMemCloseIpcHandle;
    return ZE_RESULT_SUCCESS;
}
