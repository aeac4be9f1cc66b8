// The calls that concern one GPU's access to another's memory.
#include "driver.h"

using namespace weft::cuda_double;

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    return call([&] {
        CUcontext context = current_context();
        require(Flags == 0);
        require(peerContext->device != context->device &&
                    can_access_peer(context->device, gpu_of(peerContext->device)),
                CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        context->peers |= 1U << peerContext->device;
    });
}

CUresult cuCtxDisablePeerAccess(CUcontext peerContext)
{
    return call([&] { current_context()->peers &= ~(1U << peerContext->device); });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    return call([&] {
        insist(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
               "a pointer attribute that the double lacks", CUDA_ERROR_NOT_SUPPORTED);
        require(reaches(current_context(), Engine::kernel, ptr, 1));
        store(data, ptr);
    });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr ptr)
{
    return call([&] {
        const Range& range = range_around(ptr);
        require(range.kind == Kind::mapped && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
        check_device(location->id);
        *flags = (range.devices >> location->id & 1) != 0 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                          : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    });
}

// It needs no peer access: each end is reached from the context that the caller names for it.
CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream)
{
    const auto check = [=] {
        check_reach(dstContext, Engine::kernel, dstDevice, ByteCount);
        check_reach(srcContext, Engine::kernel, srcDevice, ByteCount);
    };
    return call([&] {
        require(dstContext != nullptr && srcContext != nullptr, CUDA_ERROR_INVALID_CONTEXT);
        check();
        enqueue(hStream, [=] {
            fault_if_wanted();
            check();
            move_bytes(dstDevice, srcDevice, ByteCount);
        });
    });
}
