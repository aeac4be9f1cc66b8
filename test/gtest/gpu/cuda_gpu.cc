#include "cuda_gpu.h"

namespace weft::test {
namespace {

std::string name_of(CUresult result)
{
    const char* name = nullptr;
    const bool is_known = DRIVER(cuGetErrorName)(result, &name) == CUDA_SUCCESS;
    return is_known ? name : "CUDA error " + std::to_string(result);
}

void map_new_handle(uint64_t address, size_t size, bool is_exportable)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    if (is_exportable)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemGenericAllocationHandle handle = 0;
    must(DRIVER(cuMemCreate)(&handle, size, &properties, 0));
    must(DRIVER(cuMemMap)(address, size, 0, handle, 0));
    must(DRIVER(cuMemRelease)(handle));
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(DRIVER(cuMemSetAccess)(address, size, &access, 1));
}

Block allocate_vmm(Source source, size_t size, uint64_t wish)
{
    const Using scope;
    CUdeviceptr base = 0;
    must(DRIVER(cuMemAddressReserve)(&base, size, 0, wish, 0));
    const size_t piece = source == Source::split_vmm ? size / 2 : size;
    for (size_t offset = 0; offset < size; offset += piece)
        map_new_handle(base + offset, piece, source != Source::private_vmm);
    return {base, [=] {
                EXPECT_EQ(DRIVER(cuMemUnmap)(base, size), CUDA_SUCCESS);
                EXPECT_EQ(DRIVER(cuMemAddressFree)(base, size), CUDA_SUCCESS);
            }};
}

Block allocate_in(CUcontext context, Role role, size_t size)
{
    const Using scope(context);
    CUdeviceptr base = 0;
    must(role == Role::device ? DRIVER(cuMemAlloc)(&base, size)
                              : DRIVER(cuMemAllocManaged)(&base, size, CU_MEM_ATTACH_GLOBAL));
    return {base, [=] {
                const Using owner(context);
                DRIVER(cuMemFree)(base); // It fails in a context that a test has made fault.
            }};
}

Facts cuda_facts()
{
    const Facts::Calls copying{"cuMemcpyAsync", "cuMemcpy2DAsync", "cuLaunchKernel"};
    return {.name = "cuda",
            .suites = "Cuda",
            .libraries = {"libcuda.so.1"},
            .types = {UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_CUDA, UCS_MEMORY_TYPE_CUDA_MANAGED},
            .sources = {Source::plain, Source::pool, Source::vmm, Source::private_vmm,
                        Source::split_vmm},
            .ipc = Transport{"cuda_ipc", "cuda_ipc", "cuda_ipc"},
            .allocation_unit = granule,
            .copying = copying,
            .submitting = copying,
            .preparing = {"cuMemHostRegister", "cuStreamCreateWithPriority", "cuCtxPushCurrent"},
            .sharing = {"cuIpcGetMemHandle", "cuIpcOpenMemHandle"},
            .starting = "cuInit",
            .failure = CUDA_ERROR_UNKNOWN,
            .no_device = CUDA_ERROR_NO_DEVICE};
}

class Cuda final : public Gpu {
public:
    Cuda() : Gpu(cuda_facts()) {}

    bool is_running() override
    {
        int count = 0;
        return DRIVER(cuDeviceGetCount)(&count) != CUDA_ERROR_NOT_INITIALIZED;
    }

    uint64_t thread_state() override { return address_of(current_context()); }

    size_t free_memory() override { return free_device_memory(); }

    std::shared_ptr<void> select(int device) override
    {
        return std::make_shared<Using>(primary_context(device));
    }

    Block allocate(Role role, Source source, size_t size, const Placement& placement) override
    {
        if (source == Source::pool)
            return allocate_from_pool(size);
        if (source != Source::plain)
            return allocate_vmm(source, size, placement.address);
        return allocate_in(placement.context != nullptr ? static_cast<CUcontext>(placement.context)
                                                        : primary_context(placement.device),
                           role, size);
    }

private:
    std::string start() override
    {
        const CUresult result = DRIVER(cuInit)(0);
        return result == CUDA_SUCCESS ? "" : "the NVIDIA driver found no GPU: " + name_of(result);
    }

    void copy(uint64_t to, uint64_t from, size_t size) override
    {
        on_stream([&](CUstream stream) { must(DRIVER(cuMemcpyAsync)(to, from, size, stream)); });
    }

    Block allocate_from_pool(size_t size)
    {
        CUdeviceptr base = 0;
        on_stream([&](CUstream stream) { must(DRIVER(cuMemAllocAsync)(&base, size, stream)); });
        return {base, [this, base] {
                    on_stream([&](CUstream s) { must(DRIVER(cuMemFreeAsync)(base, s)); });
                }};
    }

    /// Runs `work` on the tests' own stream, which waits for no other, and waits for it.
    void on_stream(const std::function<void(CUstream)>& work)
    {
        const Using context;
        std::call_once(opened_, [this] {
            must(DRIVER(cuStreamCreate)(&stream_, CU_STREAM_NON_BLOCKING));
            must(DRIVER(cuMemHostRegister)(pages.bytes.data(), pages.bytes.size(),
                                           CU_MEMHOSTREGISTER_PORTABLE));
        });
        work(stream_);
        must(DRIVER(cuStreamSynchronize)(stream_));
    }

    std::once_flag opened_;
    CUstream stream_ = nullptr;
};

} // namespace

Gpu& cuda_gpu()
{
    static Gpu& only = *new Cuda;
    return only;
}

void must(CUresult result, Caller caller)
{
    if (result != CUDA_SUCCESS)
        give_up(name_of(result), caller);
}

CUcontext primary_context(int device)
{
    CUcontext context = nullptr;
    must(DRIVER(cuInit)(0));
    must(DRIVER(cuDevicePrimaryCtxRetain)(&context, device));
    return context;
}

CUcontext current_context()
{
    CUcontext context = nullptr;
    must(DRIVER(cuCtxGetCurrent)(&context));
    return context;
}

size_t free_device_memory()
{
    const Using context;
    size_t free = 0;
    size_t total = 0;
    must(DRIVER(cuMemGetInfo)(&free, &total));
    return free;
}

Using::Using(CUcontext context)
{
    must(DRIVER(cuCtxPushCurrent)(context));
}

Using::~Using()
{
    CUcontext popped = nullptr;
    EXPECT_EQ(DRIVER(cuCtxPopCurrent)(&popped), CUDA_SUCCESS);
}

OwnContext create_context(int device)
{
    // Each toolkit's header has another version of this call, and every driver has this one.
    using Create = CUresult (*)(CUcontext*, unsigned, CUdevice);
    CUcontext context = nullptr;
    must(reinterpret_cast<Create>(cuda_gpu().find("cuCtxCreate_v2"))(&context, 0, device));
    must(DRIVER(cuCtxPopCurrent)(&context));
    return {context, [](CUcontext made) { DRIVER(cuCtxDestroy)(made); }};
}

} // namespace weft::test
