// The calls that describe the runtime and its devices, and that allocate, describe and share
// memory.
#include "doubles/rocm/runtime.h"

#include <cstdio>
#include <utility>

using namespace weft::rocm_double;

const Vendor weft::gpu_double::vendor{.name = "ROCm",
                                      .index = 1,
                                      .visibility = "HIP_VISIBLE_DEVICES",
                                      .can_reorder = true,
                                      .invalid_value = hipErrorInvalidValue,
                                      .invalid_handle = hipErrorInvalidHandle,
                                      .out_of_memory = hipErrorOutOfMemory,
                                      .not_started = hipErrorNotInitialized,
                                      .illegal_address = hipErrorIllegalAddress};

namespace {

thread_local int current_device;
thread_local hipError_t last_error;

/// Memory that HIP did not allocate lies in its "arena", one object that has every address.
constexpr std::uint64_t arena_base = 0x100;

hipError_t about(int device, const std::function<void()>& answer,
                 const char* name = __builtin_FUNCTION())
{
    const auto checked = [&] {
        check_device(device);
        answer();
    };
    return call(checked, name);
}

int type_of(const Range& range)
{
    return range.kind == Kind::pinned    ? release.host_type
           : range.kind == Kind::managed ? release.managed_type
                                         : release.device_type;
}

int device_of(const Range& range)
{
    return range.context != nullptr ? range.context->device : range.physical->device;
}

} // namespace

namespace weft::rocm_double {

hipError_t call(const std::function<void()>& body, const char* name)
{
    const auto started = [&] {
        start();
        body();
    };
    const auto result = static_cast<hipError_t>(frame(started, Needs::nothing, name));
    last_error = result != hipSuccess ? result : last_error;
    return result;
}

void check_device(int device)
{
    require(device >= 0 && device < visible_devices(), hipErrorInvalidDevice);
}

Context* current_context()
{
    Context* context = &device_context(current_device);
    check_health(context);
    return context;
}

} // namespace weft::rocm_double

// The runtime and its devices

hipError_t hipRuntimeGetVersion(int* runtimeVersion)
{
    return call([&] { *runtimeVersion = release.version; });
}

hipError_t hipGetLastError()
{
    return std::exchange(last_error, hipSuccess);
}

const char* hipGetErrorName(hipError_t hip_error)
{
    return hip_error == hipErrorNoDevice      ? "hipErrorNoDevice"
           : hip_error == hipErrorOutOfMemory ? "hipErrorOutOfMemory"
                                              : "the stand-in runtime refused";
}

hipError_t hipGetDeviceCount(int* count)
{
    return call([&] { *count = visible_devices(); });
}

hipError_t hipGetDevice(int* deviceId)
{
    return call([&] { *deviceId = current_device; });
}

hipError_t hipSetDevice(int deviceId)
{
    return about(deviceId, [&] { current_device = deviceId; });
}

hipError_t hipDeviceGetName(char* name, int len, hipDevice_t device)
{
    return about(device, [&] { std::snprintf(name, len, "Stand-in AMD GPU %d", gpu_of(device)); });
}

hipError_t hipDeviceGetPCIBusId(char* pciBusId, int len, int device)
{
    return about(device, [&] { std::snprintf(pciBusId, len, "fffe:%02x:00.0", gpu_of(device)); });
}

hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t device)
{
    return about(device, [&] { *bytes = device_capacity; });
}

// Memory

hipError_t hipMalloc(void** ptr, size_t size)
{
    return call([&] {
        forbid_during_capture();
        *ptr = pointer_to(allocate_plain(current_context(), size));
    });
}

hipError_t hipMallocManaged(void** dev_ptr, size_t size, unsigned flags)
{
    return call([&] {
        forbid_during_capture();
        require(flags == hipMemAttachGlobal);
        *dev_ptr = pointer_to(allocate_managed(current_context(), size));
    });
}

hipError_t hipFree(void* ptr)
{
    return call([&] {
        forbid_during_capture();
        free_allocation(address_of(ptr));
    });
}

hipError_t hipMemGetInfo(size_t* free, size_t* total)
{
    return call([&] {
        *free = device_capacity - used_memory(current_device);
        *total = device_capacity;
    });
}

hipError_t hipHostRegister(void* hostPtr, size_t sizeBytes, unsigned flags)
{
    return call([&] {
        forbid_during_capture();
        pin(current_context(), hostPtr, sizeBytes, (flags & hipHostRegisterPortable) != 0,
            hipErrorHostMemoryAlreadyRegistered);
    });
}

hipError_t hipHostUnregister(void* hostPtr)
{
    return call([&] {
        forbid_during_capture();
        if (const Range* range = space().find(address_of(hostPtr)))
            wait_for(*range->context);
        unpin(hostPtr, hipErrorHostMemoryNotRegistered);
    });
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* ptr)
{
    return call([&] {
        *attributes = {};
        if (is_from_hsa(ptr))
            return store(attributes, release.device_type);
        const Range* range = space().find(address_of(ptr));
        require(range != nullptr || release.unknown_type.has_value());
        store(attributes, range != nullptr ? type_of(*range) : release.unknown_type.value_or(0));
        attributes->device = range != nullptr ? device_of(*range) : -2;
        attributes->isManaged = range != nullptr && range->kind == Kind::managed ? 1 : 0;
    });
}

hipError_t hipPointerGetAttribute(void* data, hipPointer_attribute attribute, hipDeviceptr_t ptr)
{
    return call([&] {
        insist(attribute == HIP_POINTER_ATTRIBUTE_BUFFER_ID,
               "a pointer attribute that the double lacks", hipErrorNotSupported);
        store(data, static_cast<std::uint32_t>(range_around(address_of(ptr)).id));
    });
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t* pbase, size_t* psize, hipDeviceptr_t dptr)
{
    return call([&] {
        const Range& range = range_around(address_of(dptr));
        *pbase = pointer_to(is_from_hsa(dptr) ? arena_base : range.base);
        *psize = is_from_hsa(dptr) ? SIZE_MAX : range.size;
    });
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* devPtr)
{
    return call([&] {
        require(!is_from_hsa(devPtr));
        const Range& range = range_at(address_of(devPtr), Kind::plain);
        require(range.context == current_context(), hipErrorInvalidContext);
        *handle = {};
        store(handle, IpcHandle{range.physical->name(), range.base, range.size});
    });
}

hipError_t hipIpcOpenMemHandle(void** devPtr, hipIpcMemHandle_t handle, unsigned flags)
{
    return call([&] {
        require(flags == release.lazy_peer_access);
        *devPtr = pointer_to(open_import(current_context(), &handle, hipErrorInvalidContext,
                                         hipErrorAlreadyMapped, hipErrorInvalidDevicePointer));
    });
}

hipError_t hipIpcCloseMemHandle(void* devPtr)
{
    return call([&] {
        wait_for(*current_context());
        close_import(current_context(), address_of(devPtr), hipErrorInvalidContext);
    });
}
