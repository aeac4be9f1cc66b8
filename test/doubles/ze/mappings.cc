// Virtual memory, in which each mapping is an allocation of its own.
#include "driver.h"

struct _ze_physical_mem_handle_t {
    weft::gpu_double::Context* context = nullptr;
    ze_device_handle_t device = nullptr;
    std::shared_ptr<weft::gpu_double::Physical> memory;
};

namespace weft::ze_double {
namespace {

using Memories = Table<_ze_physical_mem_handle_t>;

ze_result_t zePhysicalMemCreate(ze_context_handle_t context, ze_device_handle_t device,
                                ze_physical_mem_desc_t* description, ze_physical_mem_handle_t* made)
{
    return call([&] {
        check_context(context);
        const std::size_t size = checked(description, ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC).size;
        *made = the<Memories>().add(context_of(device));
        (*made)->device = device;
        (*made)->memory = unshared_memory(device->context->device, size);
    });
}

ze_result_t zePhysicalMemDestroy(ze_context_handle_t /*context*/, ze_physical_mem_handle_t memory)
{
    return call([&] {
        the<Memories>().at(memory).memory.reset();
        the<Memories>().remove(memory);
    });
}

ze_result_t zeVirtualMemReserve(ze_context_handle_t /*context*/, const void* hint, size_t size,
                                void** base)
{
    return call([&] { *base = pointer_to(space().reserve(size, granularity, address_of(hint))); });
}

ze_result_t zeVirtualMemFree(ze_context_handle_t /*context*/, const void* base, size_t /*size*/)
{
    return call([&] { space().unreserve(address_of(base)); });
}

ze_result_t zeVirtualMemMap(ze_context_handle_t context, const void* base, size_t size,
                            ze_physical_mem_handle_t memory, size_t offset,
                            ze_memory_access_attribute_t /*access*/)
{
    return call([&] {
        require(offset == 0 && space().is_vacant(address_of(base), size));
        space().add({Kind::mapped, address_of(base), size, the<Memories>().at(memory).context,
                     memory->memory});
        note_mapping(address_of(base), context, memory->device);
    });
}

ze_result_t zeVirtualMemUnmap(ze_context_handle_t /*context*/, const void* base, size_t /*size*/)
{
    return call([&] { space().remove(range_at(address_of(base), Kind::mapped).base); });
}

ze_result_t zeVirtualMemGetAccessAttribute(ze_context_handle_t context, const void* base,
                                           size_t size, ze_memory_access_attribute_t* access,
                                           size_t* reserved)
{
    return call([&] {
        check_context(context);
        require(size > 0 && range_around(address_of(base)).kind == Kind::mapped);
        *access = ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE;
        *reserved = space().reservation(address_of(base)).second;
    });
}

} // namespace
} // namespace weft::ze_double

namespace own = weft::ze_double;

ze_result_t zeGetPhysicalMemProcAddrTable(ze_api_version_t /*version*/,
                                          ze_physical_mem_dditable_t* pDdiTable)
{
    pDdiTable->pfnCreate = own::zePhysicalMemCreate;
    pDdiTable->pfnDestroy = own::zePhysicalMemDestroy;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetVirtualMemProcAddrTable(ze_api_version_t /*version*/,
                                         ze_virtual_mem_dditable_t* pDdiTable)
{
    pDdiTable->pfnReserve = own::zeVirtualMemReserve;
    pDdiTable->pfnFree = own::zeVirtualMemFree;
    pDdiTable->pfnMap = own::zeVirtualMemMap;
    pDdiTable->pfnUnmap = own::zeVirtualMemUnmap;
    pDdiTable->pfnGetAccessAttribute = own::zeVirtualMemGetAccessAttribute;
    return ZE_RESULT_SUCCESS;
}
