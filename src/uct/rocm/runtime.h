// The HIP runtime, bound at run time. One build serves ROCm 5 and its successors, whichever headers
// it was made with, so what differs between them is decided here and not by the headers.
#pragma once

#include "ucs/base/pinned.h"
#include "uct/gpu/kit/edge.h"

#include <hip/hip_runtime_api.h>

#include <string_view>

namespace weft::uct::rocm {

// ROCm 5.0 has them all.
#define WEFT_HIP_CALLS(X)                                                                          \
    X(hipDeviceGetName)                                                                            \
    X(hipDeviceGetPCIBusId)                                                                        \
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
    X(hipStreamCreateWithFlags)                                                                    \
    X(hipStreamDestroy)                                                                            \
    X(hipStreamSynchronize)

struct Runtime {
#define WEFT_HIP_MEMBER(name) decltype(&::name) name; // NOLINT(bugprone-macro-parentheses)
    WEFT_HIP_CALLS(WEFT_HIP_MEMBER)
#undef WEFT_HIP_MEMBER

    // The headers overload these two.
    hipError_t (*hipMalloc)(void** base, std::size_t length);
    hipError_t (*hipMallocManaged)(void** base, std::size_t length, unsigned flags);

    // Of the HSA library beneath it, for which 0 is success. Older ones cannot export.
    int (*hsa_system_get_info)(int attribute, void* value);
    int (*hsa_amd_portable_export_dmabuf)(const void* address, std::size_t length, int* descriptor,
                                          std::uint64_t* offset);
};

extern Runtime hip;

constexpr const char* vendor = "ROCm";

/// Fills `hip`, once, before anything else here is used. It does not start the runtime.
void bind_runtime();

/// Every HIP call starts the runtime, after which a forked child cannot use it. This does not.
bool is_running();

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

/// For clean-up, which has nobody to tell but the log.
void warn_unless_done(hipError_t result, std::string_view action) noexcept;

/// HIP has one context for each GPU, so a place is an ordinal.
Place place_of(int ordinal);
int ordinal_of(const Place& place);
int current_ordinal();

/// Makes a GPU the thread's current one, for as long as this lives.
class DeviceScope : Pinned {
public:
    explicit DeviceScope(const Place& place);
    ~DeviceScope();

private:
    int before_;
    bool has_changed_;
};

/// Starts the runtime, and throws if it has no GPU.
int count_gpus();
std::string describe_gpus();

} // namespace weft::uct::rocm
