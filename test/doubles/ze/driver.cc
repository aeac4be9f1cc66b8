// The driver, its devices and its contexts, and the tables that it has nothing for.
#include "driver.h"

#include <cstdio>
#include <string_view>

const weft::gpu_double::Vendor weft::gpu_double::vendor{
    .name = "Level Zero",
    .index = 2,
    .visibility = "ZE_AFFINITY_MASK",
    .can_reorder = false,
    .invalid_value = ZE_RESULT_ERROR_INVALID_ARGUMENT,
    .invalid_handle = ZE_RESULT_ERROR_INVALID_NULL_HANDLE,
    .out_of_memory = ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
    .not_started = ZE_RESULT_ERROR_UNINITIALIZED,
    .illegal_address = ZE_RESULT_ERROR_DEVICE_LOST};

struct _ze_driver_handle_t {};

namespace weft::ze_double {
namespace {

/// A device that is no GPU comes first, and the second GPU's two sub-devices come last.
struct Machine {
    Machine()
    {
        for (int device = 0; device < visible_devices(); ++device)
            devices.push_back({&device_context(device), ZE_DEVICE_TYPE_GPU, true});
        devices.insert(devices.end(), 2, {&device_context(1), ZE_DEVICE_TYPE_GPU, false});
    }

    _ze_driver_handle_t driver;
    std::vector<_ze_device_handle_t> devices{{nullptr, ZE_DEVICE_TYPE_FPGA, true}};
};

using Contexts = Table<_ze_context_handle_t>;

void check_driver(ze_driver_handle_t driver)
{
    insist(driver == &the<Machine>().driver, "a handle that was never a driver");
}

const _ze_device_handle_t& known(ze_device_handle_t device)
{
    auto& all = the<Machine>().devices;
    insist(std::any_of(all.begin(), all.end(), [&](auto& each) { return &each == device; }),
           "a handle that was never a device");
    return *device;
}

/// A count of 0 asks how many there are.
template <class Item>
void enumerate(std::uint32_t available, std::uint32_t* count, Item* items,
               const std::function<void(Item&, std::uint32_t)>& fill)
{
    for (std::uint32_t i = 0; items != nullptr && i < std::min(*count, available); ++i)
        fill(items[i], i);
    *count = *count == 0 ? available : std::min(*count, available);
}

void list_devices(std::uint32_t first, std::uint32_t available, std::uint32_t* count,
                  ze_device_handle_t* devices)
{
    enumerate<ze_device_handle_t>(available, count, devices, [&](auto& device, std::uint32_t i) {
        device = &the<Machine>().devices[first + i];
    });
}

ze_result_t zeInit(ze_init_flags_t /*flags*/)
{
    return call(start, Needs::nothing);
}

ze_result_t zeDriverGet(std::uint32_t* count, ze_driver_handle_t* drivers)
{
    return call([&] {
        enumerate<ze_driver_handle_t>(
            1, count, drivers, [](auto& one, std::uint32_t) { one = &the<Machine>().driver; });
    });
}

ze_result_t zeDriverGetExtensionFunctionAddress(ze_driver_handle_t driver, const char* name,
                                                void** function)
{
    return call([&, wanted = std::string_view(name)] {
        check_driver(driver);
        require(!has_trait("no_pinning"));
        if (wanted == "zexDriverImportExternalPointer")
            return store(function, &zexDriverImportExternalPointer);
        require(wanted == "zexDriverReleaseImportedPointer");
        store(function, &zexDriverReleaseImportedPointer);
    });
}

ze_result_t zeDeviceGet(ze_driver_handle_t driver, std::uint32_t* count,
                        ze_device_handle_t* devices)
{
    return call([&] {
        check_driver(driver);
        list_devices(0, has_trait("no_gpu") ? 1 : 1 + visible_devices(), count, devices);
    });
}

ze_result_t zeDeviceGetSubDevices(ze_device_handle_t device, std::uint32_t* count,
                                  ze_device_handle_t* parts)
{
    return call([&] {
        const bool has_parts = known(device).is_root && device->context == &device_context(1);
        list_devices(1 + visible_devices(), has_parts ? 2 : 0, count, parts);
    });
}

ze_result_t zeDeviceGetProperties(ze_device_handle_t device, ze_device_properties_t* properties)
{
    return call([&] {
        checked(properties, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
        properties->type = known(device).type;
        properties->flags = device->is_root ? 0 : ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE;
        const int gpu = device->context != nullptr ? gpu_of(device->context->device) : -1;
        std::snprintf(properties->name, sizeof(properties->name), "Stand-in Intel GPU %d", gpu);
        properties->uuid = {
            {static_cast<std::uint8_t>(gpu), 0x1d,
             static_cast<std::uint8_t>(
                 device->is_root ? 0 : &the<Machine>().devices.back() - device + 1)}};
    });
}

ze_result_t zeDeviceCanAccessPeer(ze_device_handle_t device, ze_device_handle_t peer,
                                  ze_bool_t* answer)
{
    return call([&] {
        *answer =
            can_access_peer(context_of(device)->device, gpu_of(context_of(peer)->device)) ? 1 : 0;
    });
}

ze_result_t zeDeviceGetMemoryProperties(ze_device_handle_t device, std::uint32_t* count,
                                        ze_device_memory_properties_t* memories)
{
    return call([&] {
        context_of(device);
        enumerate<ze_device_memory_properties_t>(2, count, memories, [](auto& one, std::uint32_t) {
            checked(&one, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
            one.totalSize = device_capacity / 2;
        });
    });
}

ze_result_t zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t device, std::uint32_t* count,
                                                   ze_command_queue_group_properties_t* groups)
{
    const auto describe = [](ze_command_queue_group_properties_t& group, std::uint32_t ordinal) {
        checked(&group, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES);
        group.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        group.flags |= ordinal == compute_group ? ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE : 0;
        group.numQueues = 1;
    };
    return call([&] {
        context_of(device);
        enumerate<ze_command_queue_group_properties_t>(group_count, count, groups, describe);
    });
}

ze_result_t zeDeviceGetExternalMemoryProperties(ze_device_handle_t device,
                                                ze_device_external_memory_properties_t* properties)
{
    return call([&] {
        context_of(device);
        checked(properties, ZE_STRUCTURE_TYPE_DEVICE_EXTERNAL_MEMORY_PROPERTIES);
        properties->memoryAllocationImportTypes = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
        properties->memoryAllocationExportTypes = has_trait("no_dmabuf")
                                                      ? ZE_EXTERNAL_MEMORY_TYPE_FLAG_OPAQUE_FD
                                                      : ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    });
}

ze_result_t zeContextCreate(ze_driver_handle_t driver, const ze_context_desc_t* description,
                            ze_context_handle_t* context)
{
    return call([&] {
        check_driver(driver);
        checked(description, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        *context = the<Contexts>().add(nullptr);
    });
}

ze_result_t zeContextDestroy(ze_context_handle_t context)
{
    return call([&] { the<Contexts>().remove(context); });
}

} // namespace

void check_context(ze_context_handle_t context)
{
    the<Contexts>().at(context);
}

Context* context_of(ze_device_handle_t device)
{
    insist(known(device).context != nullptr, "a device that is no GPU was used");
    return device->context;
}

} // namespace weft::ze_double

namespace own = weft::ze_double;

ze_result_t zeGetGlobalProcAddrTable(ze_api_version_t /*version*/, ze_global_dditable_t* pDdiTable)
{
    pDdiTable->pfnInit = own::zeInit;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetDriverProcAddrTable(ze_api_version_t /*version*/, ze_driver_dditable_t* pDdiTable)
{
    pDdiTable->pfnGet = own::zeDriverGet;
    pDdiTable->pfnGetExtensionFunctionAddress = own::zeDriverGetExtensionFunctionAddress;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetDeviceProcAddrTable(ze_api_version_t /*version*/, ze_device_dditable_t* pDdiTable)
{
    pDdiTable->pfnGet = own::zeDeviceGet;
    pDdiTable->pfnCanAccessPeer = own::zeDeviceCanAccessPeer;
    pDdiTable->pfnGetSubDevices = own::zeDeviceGetSubDevices;
    pDdiTable->pfnGetProperties = own::zeDeviceGetProperties;
    pDdiTable->pfnGetMemoryProperties = own::zeDeviceGetMemoryProperties;
    pDdiTable->pfnGetCommandQueueGroupProperties = own::zeDeviceGetCommandQueueGroupProperties;
    pDdiTable->pfnGetExternalMemoryProperties = own::zeDeviceGetExternalMemoryProperties;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetContextProcAddrTable(ze_api_version_t /*version*/,
                                      ze_context_dditable_t* pDdiTable)
{
    pDdiTable->pfnCreate = own::zeContextCreate;
    pDdiTable->pfnDestroy = own::zeContextDestroy;
    return ZE_RESULT_SUCCESS;
}

// The loader silently drops a driver that lacks any of these.
#define EMPTY(table)                                                                               \
    ze_result_t table##Empty(ze_api_version_t, void*) asm(#table "ProcAddrTable");                 \
    ze_result_t table##Empty(ze_api_version_t, void*)                                              \
    {                                                                                              \
        return ZE_RESULT_SUCCESS;                                                                  \
    }

// clang-format off
EMPTY(zeGetCommandQueue) EMPTY(zeGetImage) EMPTY(zeGetFence) EMPTY(zeGetModule)
EMPTY(zeGetModuleBuildLog) EMPTY(zeGetKernel) EMPTY(zeGetSampler)
EMPTY(zetGetDevice) EMPTY(zetGetContext) EMPTY(zetGetCommandList)
EMPTY(zetGetModule) EMPTY(zetGetKernel) EMPTY(zetGetMetricGroup) EMPTY(zetGetMetric)
EMPTY(zetGetMetricStreamer) EMPTY(zetGetMetricQueryPool) EMPTY(zetGetMetricQuery)
EMPTY(zetGetTracerExp) EMPTY(zetGetDebug) EMPTY(zesGetDriver) EMPTY(zesGetDevice)
EMPTY(zesGetScheduler) EMPTY(zesGetPerformanceFactor) EMPTY(zesGetPower) EMPTY(zesGetFrequency)
EMPTY(zesGetEngine) EMPTY(zesGetStandby) EMPTY(zesGetFirmware) EMPTY(zesGetMemory)
EMPTY(zesGetFabricPort) EMPTY(zesGetTemperature) EMPTY(zesGetPsu) EMPTY(zesGetFan) EMPTY(zesGetLed)
EMPTY(zesGetRas) EMPTY(zesGetDiagnostics)
    // clang-format on
