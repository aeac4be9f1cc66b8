// The calls of the stand-in HIP runtime that every release has.
#include "doubles/gpu/allocations.h"
#include "doubles/gpu/streams.h"
#include "doubles/rocm/release.h"

#include <hip/hip_runtime_api.h>

#include <array>
#include <cstdio>
#include <utility>

using namespace weft::gpu_double;
using weft::rocm_double::release;

const Vendor weft::gpu_double::vendor{.name = "ROCm",
                                      .index = 1,
                                      .visibility = "HIP_VISIBLE_DEVICES",
                                      .can_reorder = true,
                                      .invalid_value = hipErrorInvalidValue,
                                      .invalid_handle = hipErrorInvalidHandle,
                                      .out_of_memory = hipErrorOutOfMemory,
                                      .not_started = hipErrorNotInitialized,
                                      .illegal_address = hipErrorIllegalAddress};

struct ihipStream_t : Stream {};
struct ihipEvent_t : Event {};

namespace {

using Streams = Table<ihipStream_t>;
using Events = Table<ihipEvent_t>;

thread_local int current_device;
thread_local hipError_t last_error;

Context* current_context()
{
    Context* context = &device_context(current_device);
    check_health(context);
    return context;
}

/// Any call starts the runtime, and an error stays with the thread until it is fetched.
hipError_t call(const std::function<void()>& body, const char* name = __builtin_FUNCTION())
{
    const auto started = [&] {
        start();
        body();
    };
    const auto result = static_cast<hipError_t>(frame(started, Needs::nothing, name));
    last_error = result != hipSuccess ? result : last_error;
    return result;
}

hipError_t about(int device, const std::function<void()>& answer,
                 const char* name = __builtin_FUNCTION())
{
    const auto checked = [&] {
        require(device >= 0 && device < visible_devices(), hipErrorInvalidDevice);
        answer();
    };
    return call(checked, name);
}

Stream& private_stream(hipStream_t stream)
{
    insist(stream != nullptr, "the null stream was used", hipErrorNotSupported);
    return the<Streams>().at(stream);
}

/// The real runtime would let work go to another GPU's stream, and set up the current one for it.
Stream& usable(hipStream_t stream)
{
    insist(private_stream(stream).context == current_context(),
           "work was given to a stream while another GPU was current");
    return *stream;
}

int type_of(const Range& range)
{
    return range.kind == Kind::pinned    ? release.host_type
           : range.kind == Kind::managed ? release.managed_type
                                         : release.device_type;
}

} // namespace

// The runtime and its devices

extern "C" int hsa_system_get_info(int /*attribute*/, void* value)
{
    return frame([&] { store<std::uint16_t>(value, 1); }, Needs::start, __func__);
}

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
    return call([&] { *ptr = pointer_to(allocate_plain(current_context(), size)); });
}

hipError_t hipMallocManaged(void** dev_ptr, size_t size, unsigned flags)
{
    return call([&] {
        require(flags == hipMemAttachGlobal);
        *dev_ptr = pointer_to(allocate_managed(current_context(), size));
    });
}

hipError_t hipFree(void* ptr)
{
    return call([&] { free_allocation(address_of(ptr)); });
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
        pin(current_context(), hostPtr, sizeBytes, (flags & hipHostRegisterPortable) != 0,
            hipErrorHostMemoryAlreadyRegistered);
    });
}

hipError_t hipHostUnregister(void* hostPtr)
{
    return call([&] { unpin(hostPtr, hipErrorHostMemoryNotRegistered); });
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* ptr)
{
    return call([&] {
        const Range* range = space().find(address_of(ptr));
        require(range != nullptr || release.unknown_type.has_value());
        *attributes = {};
        store(attributes, range != nullptr ? type_of(*range) : release.unknown_type.value_or(0));
        attributes->device = range != nullptr ? range->context->device : -2;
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
        *pbase = pointer_to(range.base);
        *psize = range.size;
    });
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* devPtr)
{
    return call([&] {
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
    return call(
        [&] { close_import(current_context(), address_of(devPtr), hipErrorInvalidContext); });
}

// Streams and events

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags)
{
    return call([&] {
        if (flags != hipStreamNonBlocking)
            offend("a stream that waits for the null stream was made");
        *stream = the<Streams>().add(current_context());
    });
}

hipError_t hipStreamDestroy(hipStream_t stream)
{
    return call([&] { the<Streams>().remove(stream); });
}

hipError_t hipStreamSynchronize(hipStream_t stream)
{
    return call([&] {
        wait_for(private_stream(stream));
        check_health(stream->context);
    });
}

hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t callback, void* userData,
                                unsigned flags)
{
    const auto work = [=](int fault) {
        callback(stream, static_cast<hipError_t>(fault), userData);
    };
    return call([&] {
        require(flags == 0);
        enqueue_callback(usable(stream), work, true);
    });
}

hipError_t hipMemcpyAsync(void* dst, const void* src, size_t sizeBytes, hipMemcpyKind kind,
                          hipStream_t stream)
{
    return call([&] {
        require(kind == hipMemcpyDefault, hipErrorInvalidMemcpyDirection);
        enqueue_copy(usable(stream), {address_of(dst), address_of(src), sizeBytes});
    });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags)
{
    return call([&] {
        if ((flags & hipEventReleaseToSystem) == 0)
            offend("an event was made after which the host need not see a copy's bytes");
        *event = the<Events>().add(current_context());
    });
}

hipError_t hipEventDestroy(hipEvent_t event)
{
    return call([&] { the<Events>().remove(event); });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream)
{
    return call([&] { the<Events>().in(current_context(), event).record(usable(stream)); });
}

hipError_t hipEventQuery(hipEvent_t event)
{
    bool reached = false;
    const hipError_t result = call([&] {
        check_health(the<Events>().at(event).context);
        reached = *event->reached;
    });
    return result == hipSuccess && !reached ? last_error = hipErrorNotReady : result;
}
