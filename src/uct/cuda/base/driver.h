// The CUDA driver, bound at run time so that the module loads on a machine without one.
#pragma once

#include "uct/gpu/kit/edge.h"

#include <cuda.h>

#include <string_view>

namespace weft::uct::cuda {

using kit::guarded;
using kit::guarded_clean_up;
using kit::log;

// The calls go by their versioned names, which every toolkit shares. CUDA 12.0 has them all.
#define WEFT_CUDA_CALLS(X)                                                                         \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetFlags)                                                                               \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxGetStreamPriorityRange)                                                                 \
    X(cuCtxPopCurrent_v2)                                                                          \
    X(cuCtxPushCurrent_v2)                                                                         \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDeviceTotalMem_v2)                                                                         \
    X(cuDriverGetVersion)                                                                          \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy_v2)                                                                           \
    X(cuEventQuery)                                                                                \
    X(cuEventRecord)                                                                               \
    X(cuGetErrorName)                                                                              \
    X(cuGetErrorString)                                                                            \
    X(cuGraphRetainUserObject)                                                                     \
    X(cuInit)                                                                                      \
    X(cuIpcCloseMemHandle)                                                                         \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle_v2)                                                                       \
    X(cuLaunchKernel)                                                                              \
    X(cuMemAddressFree)                                                                            \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAllocManaged)                                                                           \
    X(cuMemAlloc_v2)                                                                               \
    X(cuMemCreate)                                                                                 \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemFree_v2)                                                                                \
    X(cuMemGetAccess)                                                                              \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemGetHandleForAddressRange)                                                               \
    X(cuMemHostRegister_v2)                                                                        \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemMap)                                                                                    \
    X(cuMemPoolDestroy)                                                                            \
    X(cuMemPoolExportPointer)                                                                      \
    X(cuMemPoolExportToShareableHandle)                                                            \
    X(cuMemPoolImportFromShareableHandle)                                                          \
    X(cuMemPoolImportPointer)                                                                      \
    X(cuMemPoolSetAccess)                                                                          \
    X(cuMemRelease)                                                                                \
    X(cuMemRetainAllocationHandle)                                                                 \
    X(cuMemSetAccess)                                                                              \
    X(cuMemUnmap)                                                                                  \
    X(cuMemcpy2DAsync_v2)                                                                          \
    X(cuMemcpyAsync)                                                                               \
    X(cuMemcpyPeerAsync)                                                                           \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleGetGlobal_v2)                                                                        \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuPointerGetAttribute)                                                                       \
    X(cuPointerGetAttributes)                                                                      \
    X(cuPointerSetAttribute)                                                                       \
    X(cuStreamAddCallback)                                                                         \
    X(cuStreamBatchMemOp_v2)                                                                       \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamDestroy_v2)                                                                          \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuUserObjectCreate)

/// CUmemcpyAttributes, which headers before 12.8 lack.
struct BatchAttributes {
    int source_access_order = 1; ///< CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
    CUmemLocation source_hint{};
    CUmemLocation destination_hint{};
    unsigned flags = 1; ///< CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE
};

struct Driver {
    WEFT_CUDA_CALLS(WEFT_DECLARE_CALL)

    // Every driver has this version, though newer headers declare only a later one.
    CUresult (*cuStreamGetCaptureInfo_v2)(CUstream stream, CUstreamCaptureStatus* status,
                                          cuuint64_t* id, CUgraph* graph,
                                          const CUgraphNode** dependencies, std::size_t* count);

    // These are null in a driver from before CUDA 12.1, 12.5 and 12.8. CUDA 13's header gives the
    // last name to another version.
    CUresult (*cuCtxSetFlags)(unsigned flags);
    CUresult (*cuCtxRecordEvent)(CUcontext context, CUevent event);
    CUresult (*memcpy_batch)(CUdeviceptr* to, CUdeviceptr* from, std::size_t* lengths,
                             std::size_t count, BatchAttributes* attributes, std::size_t* starts,
                             std::size_t attribute_count, std::size_t* failed, CUstream stream);
};

extern Driver driver;

/// CU_MEM_HANDLE_TYPE_FABRIC, which headers before 12.3 lack.
constexpr auto fabric_handle = static_cast<CUmemAllocationHandleType>(8);

/// Fills `driver`, once, before anything else here is used. It does not start the driver.
void load_driver();

/// "cannot ACTION: cause (name); remedy".
Error driver_error(CUresult result, std::string_view action);

inline void check(CUresult result, std::string_view action)
{
    if (result != CUDA_SUCCESS) [[unlikely]] {
        throw driver_error(result, action);
    }
}

/// Whether the driver declined a call because of a graph capture, which says nothing of the GPU.
bool is_capture_error(CUresult result);

/// False while the event's work is unfinished, or the driver will not say. Throws if it has failed.
bool has_completed(CUevent event, std::string_view action);
/// The same for all that a stream has been given.
bool has_completed(CUstream stream, std::string_view action);

/// For clean-up, which has no caller to report a failure to.
void warn_on_failure(CUresult result, std::string_view action) noexcept;

} // namespace weft::uct::cuda
