// The frame of a call, the controls, and the calls that describe the driver and its devices.
#include "driver.h"

#include "controls.h"

#include <pthread.h>

#include <cstdio>
#include <map>
#include <thread>
#include <utility>

namespace weft::cuda_double {
namespace {

struct Failure {
    CUresult result;
    unsigned after;
};

struct Records {
    std::map<std::string, std::uint64_t> calls;
    std::map<std::string, Failure> failures;
    std::string offences;
    std::string taken_offences;
    bool forked = false;
};

void count_or_fail(const std::string& name)
{
    auto& records = the<Records>();
    ++records.calls[name];
    const auto failure = records.failures.find(name);
    if (failure == records.failures.end())
        return;
    require(failure->second.after > 0, failure->second.result);
    --failure->second.after;
}

std::lock_guard<std::mutex> locked()
{
    return std::lock_guard(the<Driver>().lock);
}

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

void require(bool condition, CUresult result)
{
    if (!condition)
        throw CUresult{result};
}

void offend(const std::string& what)
{
    std::fprintf(stderr, "CUDA double: offence: %s\n", what.c_str());
    the<Records>().offences += what + "\n";
}

void insist(bool condition, const char* what, CUresult result)
{
    if (!condition)
        offend(what);
    require(condition, result);
}

CUresult call(const std::function<void()>& body, Needs needs, const char* name)
{
    if (the<Records>().forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    const auto guard = locked();
    try {
        const std::string_view versioned = name;
        count_or_fail(std::string(versioned.substr(0, versioned.find("_v"))));
        require(needs == Needs::nothing || the<Driver>().started, CUDA_ERROR_NOT_INITIALIZED);
        body();
        return CUDA_SUCCESS;
    } catch (CUresult result) {
        return result;
    }
}

void check_device(CUdevice device)
{
    require(device >= 0 && device < device_count, CUDA_ERROR_INVALID_DEVICE);
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

std::uint64_t cuda_double_calls(const char* name)
{
    const auto guard = locked();
    return the<Records>().calls[name];
}

const char* cuda_double_take_offences()
{
    const auto guard = locked();
    auto& records = the<Records>();
    records.taken_offences = std::exchange(records.offences, {});
    return records.taken_offences.c_str();
}

void cuda_double_fail(const char* name, int result, unsigned after)
{
    const auto guard = locked();
    the<Records>().failures[name] = {static_cast<CUresult>(result), after};
}

void cuda_double_fault()
{
    const auto guard = locked();
    the<Driver>().fault_wanted = true;
}

void cuda_double_delay(unsigned milliseconds)
{
    const auto guard = locked();
    the<Driver>().delay = std::chrono::milliseconds(milliseconds);
}

void cuda_double_allow_fabric(bool allowed)
{
    const auto guard = locked();
    the<Driver>().fabric_allowed = allowed;
}

void cuda_double_reset()
{
    const auto guard = locked();
    the<Records>().failures.clear();
    the<Driver>().fault_wanted = the<Driver>().fabric_allowed = false;
    the<Driver>().delay = {};
}

CUresult cuInit(unsigned Flags)
{
    const auto start = [&] {
        require(Flags == 0);
        if (std::exchange(the<Driver>().started, true))
            return;
        // A real start takes far longer. Weft relies on its outlasting a tick of the kernel's
        // clock.
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        pthread_atfork(nullptr, nullptr, [] { the<Records>().forked = true; });
    };
    return call(start, Needs::nothing);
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
    return call([&] { *count = device_count; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal)
{
    return about(ordinal, [&] { *device = ordinal; });
}

CUresult cuDeviceGetName(char* name, int len, CUdevice dev)
{
    return about(dev, [&] { std::snprintf(name, len, "Stand-in GPU %d", dev); });
}

CUresult cuDeviceGetPCIBusId(char* pciBusId, int len, CUdevice dev)
{
    return about(dev, [&] { std::snprintf(pciBusId, len, "FFFF:%02X:00.0", dev); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice dev)
{
    return about(dev, [&] { *bytes = device_capacity; });
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev)
{
    return about(dev, [&] { *pi = has_attribute(attrib) ? 1 : 0; });
}
