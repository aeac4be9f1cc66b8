// The calls that describe the driver and its devices.
#include "driver.h"

#include <cstdio>

const weft::gpu_double::Vendor weft::gpu_double::vendor{.name = "CUDA",
                                                        .index = 0,
                                                        .visibility = "CUDA_VISIBLE_DEVICES",
                                                        .can_reorder = true,
                                                        .invalid_value = CUDA_ERROR_INVALID_VALUE,
                                                        .invalid_handle = CUDA_ERROR_INVALID_HANDLE,
                                                        .out_of_memory = CUDA_ERROR_OUT_OF_MEMORY,
                                                        .not_started = CUDA_ERROR_NOT_INITIALIZED,
                                                        .illegal_address =
                                                            CUDA_ERROR_ILLEGAL_ADDRESS};

namespace weft::cuda_double {
namespace {

const char* name_of(CUresult result)
{
#define NAME(result)                                                                               \
    case result:                                                                                   \
        return #result
    switch (result) {
        NAME(CUDA_SUCCESS);
        NAME(CUDA_ERROR_INVALID_VALUE);
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
        NAME(CUDA_ERROR_NOT_INITIALIZED);
        NAME(CUDA_ERROR_NO_DEVICE);
        NAME(CUDA_ERROR_INVALID_DEVICE);
        NAME(CUDA_ERROR_INVALID_CONTEXT);
        NAME(CUDA_ERROR_INVALID_PTX);
        NAME(CUDA_ERROR_INVALID_HANDLE);
        NAME(CUDA_ERROR_ALREADY_MAPPED);
        NAME(CUDA_ERROR_NOT_FOUND);
        NAME(CUDA_ERROR_NOT_READY);
        NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
        NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
        NAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        NAME(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        NAME(CUDA_ERROR_NOT_PERMITTED);
        NAME(CUDA_ERROR_NOT_SUPPORTED);
    default:
        return "CUDA_ERROR_UNKNOWN";
    }
#undef NAME
}

bool has_attribute(CUdevice_attribute attribute)
{
    return attribute == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM ||
           attribute == CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS ||
           attribute == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING ||
           attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED ||
           attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED ||
           attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED ||
           attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED; // Even while it refuses.
}

CUresult about(CUdevice device, const std::function<void()>& answer,
               const char* name = __builtin_FUNCTION())
{
    const auto checked = [&] {
        check_device(device);
        answer();
    };
    return call(checked, Needs::start, name);
}

} // namespace

void check_device(CUdevice device)
{
    require(device >= 0 && device < visible_devices(), CUDA_ERROR_INVALID_DEVICE);
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

CUresult cuInit(unsigned Flags)
{
    const auto checked = [&] {
        require(Flags == 0);
        start();
    };
    return call(checked, Needs::nothing);
}

CUresult cuGetErrorName(CUresult error, const char** pStr)
{
    *pStr = name_of(error);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** pStr)
{
    *pStr = "the stand-in driver refused";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* driverVersion)
{
    return call([&] { *driverVersion = CUDA_VERSION; }, Needs::nothing);
}

CUresult cuDeviceGetCount(int* count)
{
    return call([&] { *count = visible_devices(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal)
{
    return about(ordinal, [&] { *device = ordinal; });
}

CUresult cuDeviceGetName(char* name, int len, CUdevice dev)
{
    return about(dev, [&] { std::snprintf(name, len, "Stand-in GPU %d", gpu_of(dev)); });
}

CUresult cuDeviceGetPCIBusId(char* pciBusId, int len, CUdevice dev)
{
    return about(dev, [&] { std::snprintf(pciBusId, len, "FFFF:%02X:00.0", gpu_of(dev)); });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice dev)
{
    return about(dev, [&] {
        *uuid = {};
        std::snprintf(uuid->bytes, sizeof(uuid->bytes), "stand-in %c", '0' + gpu_of(dev));
    });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice dev)
{
    return about(dev, [&] { *bytes = device_capacity; });
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev)
{
    return about(dev, [&] { *pi = has_attribute(attrib) ? 1 : 0; });
}
