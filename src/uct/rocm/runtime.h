// The HIP runtime, bound at run time. One build serves ROCm 5 and its successors, whichever headers
// it was made with, so what differs between them is decided here and not by the headers.
#pragma once

#include "ucs/base/non_movable.h"
#include "uct/rocm/hsa.h"

#include <hip/hip_runtime_api.h>

#include <string_view>

namespace weft::uct::rocm {

// ROCm 5.0 has them all.
#define WEFT_HIP_CALLS(X)                                                                          \
    X(hipDeviceGetName)                                                                            \
    X(hipDeviceGetPCIBusId)                                                                        \
    X(hipDeviceGetStreamPriorityRange)                                                             \
    X(hipDeviceTotalMem)                                                                           \
    X(hipEventCreateWithFlags)                                                                     \
    X(hipEventDestroy)                                                                             \
    X(hipEventQuery)                                                                               \
    X(hipEventRecord)                                                                              \
    X(hipFree)                                                                                     \
    X(hipGetDevice)                                                                                \
    X(hipGetDeviceCount)                                                                           \
    X(hipGetErrorName)                                                                             \
    X(hipGetLastError)                                                                             \
    X(hipHostRegister)                                                                             \
    X(hipHostUnregister)                                                                           \
    X(hipIpcCloseMemHandle)                                                                        \
    X(hipIpcGetMemHandle)                                                                          \
    X(hipIpcOpenMemHandle)                                                                         \
    X(hipMemGetAddressRange)                                                                       \
    X(hipMemcpyAsync)                                                                              \
    X(hipPointerGetAttribute)                                                                      \
    X(hipPointerGetAttributes)                                                                     \
    X(hipRuntimeGetVersion)                                                                        \
    X(hipSetDevice)                                                                                \
    X(hipStreamAddCallback)                                                                        \
    X(hipStreamCreateWithPriority)                                                                 \
    X(hipStreamDestroy)                                                                            \
    X(hipStreamQuery)                                                                              \
    X(hipStreamSynchronize)                                                                        \
    X(hipStreamWaitEvent)

struct Runtime {
    WEFT_HIP_CALLS(WEFT_DECLARE_CALL)

    // The headers overload these two.
    hipError_t (*hipMalloc)(void** base, std::size_t length);
    hipError_t (*hipMallocManaged)(void** base, std::size_t length, unsigned flags);

    // ROCm 5.0 may lack these two, and their types.
    struct Location {
        int type;
        int id;
    };
    hipError_t (*hipMemGetAccess)(unsigned long long* flags, const Location* gpu, void* address);
    hipError_t (*hipThreadExchangeStreamCaptureMode)(int* mode);

    Hsa hsa; ///< The one beneath this runtime.
};

extern Runtime hip;

/// Fills `hip`, unless the process has loaded only HSA. HIP is then left until it is needed, since
/// the application may yet load a copy of its own. Nothing here starts the runtime.
void bind_runtime();

/// Fills `hip` in any case.
void require_hip();

/// False if the address is sure not to be on a GPU. Otherwise `hip` has been filled.
bool is_worth_asking_hip(std::uint64_t address);

/// As in 5.2 or 6.0. It starts the runtime.
struct Version {
    int major;
    int minor;
};
Version version();

/// HIP keeps a thread's last error, and the application would take one of Weft's for its own. So
/// the result of every call comes through here, or through check().
hipError_t clear_last_error(hipError_t result);

/// Throws "cannot ACTION: cause; remedy".
void check(hipError_t result, std::string_view action);

/// For clean-up, which has no caller to report a failure to.
void warn_on_failure(hipError_t result, std::string_view action) noexcept;

/// HIP has one context for each GPU, so a GpuContext holds an ordinal.
GpuContext context_of(int ordinal);
int ordinal_of(const GpuContext& context);

/// While this lives, the thread may make the calls that would ruin a graph capture, be that its own
/// or another thread's.
class RelaxedCaptureMode : NonMovable {
public:
    RelaxedCaptureMode() { exchange_mode(); }
    ~RelaxedCaptureMode() { exchange_mode(); }

private:
    void exchange_mode() noexcept;

    int mode_ = 2; ///< hipStreamCaptureModeRelaxed, and then the mode to restore.
};

/// Whether a call was only refused because of a capture, which says nothing of the GPU's work.
bool is_capture_error(hipError_t result);

/// Makes a GPU the thread's current one, for as long as this lives, and relaxes its capture mode.
class DeviceScope : NonMovable {
public:
    explicit DeviceScope(const GpuContext& context);
    ~DeviceScope();

private:
    RelaxedCaptureMode relaxed_;
    int before_ = 0;
    bool has_changed_;
};

/// Starts the runtime, and throws if it has no GPU.
int count_gpus();
std::string bus_address_of(int ordinal);
std::string describe_gpu(int ordinal);

} // namespace weft::uct::rocm
