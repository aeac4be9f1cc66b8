#include "cuda_gpu.h"

#include <map>

namespace weft::test {
namespace {

std::string name_of(CUresult result)
{
    const char* name = nullptr;
    const bool is_known = DRIVER(cuGetErrorName)(result, &name) == CUDA_SUCCESS;
    return is_known ? name : "CUDA error " + std::to_string(result);
}

CUmemAllocationHandleType handle_type_of(Source source)
{
    return source == Source::fabric_vmm || source == Source::fabric_pool
               ? CU_MEM_HANDLE_TYPE_FABRIC
               : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

Block allocate_vmm(Source source, size_t size, const Placement& placement)
{
    const Using scope(primary_context(placement.device));
    CUdeviceptr base = 0;
    must(DRIVER(cuMemAddressReserve)(&base, size, 0, placement.address, 0));
    const bool is_spread = source == Source::spread_vmm;
    const size_t piece = source == Source::split_vmm || is_spread ? size / 2 : size;
    for (size_t offset = 0; offset < size; offset += piece)
        map_new_handle(base + offset, piece, source,
                       placement.device + (is_spread && offset == 0 ? 1 : 0), placement.device);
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
            .sources = {Source::plain, Source::pool, Source::shared_pool, Source::vmm,
                        Source::private_vmm, Source::split_vmm, Source::spread_vmm,
                        Source::host_vmm},
            .ipc = Transport{"cuda_ipc", "cuda_ipc", "cuda_ipc"},
            .allocation_unit = granule,
            .copying = copying,
            .submitting = copying,
            .preparing = {"cuMemHostRegister", "cuStreamCreateWithPriority", "cuCtxPushCurrent"},
            .sharing = {"cuIpcGetMemHandle", "cuIpcOpenMemHandle"},
            .closing = "cuIpcCloseMemHandle",
            .visibility = "CUDA_VISIBLE_DEVICES",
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

    int count() override
    {
        int count = 0;
        must(DRIVER(cuDeviceGetCount)(&count));
        return count;
    }

    uint64_t thread_state() override { return address_of(current_context()); }

    size_t free_memory() override { return free_device_memory(); }

    std::shared_ptr<void> select(int device) override
    {
        return std::make_shared<Using>(primary_context(device));
    }

    Block allocate(Role role, Source source, size_t size, const Placement& placement) override
    {
        if (source == Source::pool || source == Source::shared_pool ||
            source == Source::fabric_pool)
            return allocate_from_pool(source, size, placement.device);
        if (source != Source::plain)
            return allocate_vmm(source, size, placement);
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
        on_stream(device_for(to == pages.address() ? from : to),
                  [&](CUstream stream) { must(DRIVER(cuMemcpyAsync)(to, from, size, stream)); });
    }

    /// VMM memory is of use only on a GPU that has been given access.
    int device_for(uint64_t address)
    {
        for (CUmemLocation gpu{CU_MEM_LOCATION_TYPE_DEVICE, 0}; gpu.id < count(); ++gpu.id)
            if (unsigned long long access = 0;
                DRIVER(cuMemGetAccess)(&access, &gpu, address) == CUDA_SUCCESS && access != 0)
                return gpu.id;
        int ordinal = 0;
        auto attribute = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        void* value = &ordinal;
        must(DRIVER(cuPointerGetAttributes)(1, &attribute, &value, address));
        return std::max(ordinal, 0);
    }

    CUmemoryPool shared_pool_on(int device, Source source)
    {
        CUmemoryPool& pool = pools_[{device, source}];
        CUmemPoolProps properties{};
        properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.handleTypes = handle_type_of(source);
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
        if (pool == nullptr)
            must(DRIVER(cuMemPoolCreate)(&pool, &properties));
        return pool;
    }

    Block allocate_from_pool(Source source, size_t size, int device)
    {
        CUdeviceptr base = 0;
        on_stream(device, [&](CUstream stream) {
            must(source == Source::pool ? DRIVER(cuMemAllocAsync)(&base, size, stream)
                                        : DRIVER(cuMemAllocFromPoolAsync)(
                                              &base, size, shared_pool_on(device, source), stream));
        });
        return {base, [this, base, device] {
                    on_stream(device, [&](CUstream s) { must(DRIVER(cuMemFreeAsync)(base, s)); });
                }};
    }

    /// Runs `work` on the tests' own stream, which waits for no other, and waits for it.
    void on_stream(int device, const std::function<void(CUstream)>& work)
    {
        const Using context(primary_context(device));
        const std::lock_guard guard(streaming_);
        if (streams_.empty())
            must(DRIVER(cuMemHostRegister)(pages.bytes.data(), pages.bytes.size(),
                                           CU_MEMHOSTREGISTER_PORTABLE));
        CUstream& stream = streams_[device];
        if (stream == nullptr)
            must(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
        work(stream);
        must(DRIVER(cuStreamSynchronize)(stream));
    }

    std::mutex streaming_;
    std::map<int, CUstream> streams_;
    std::map<std::pair<int, Source>, CUmemoryPool> pools_;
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

void map_new_handle(uint64_t address, size_t size, Source source, int home, int user)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type =
        source == Source::host_vmm ? CU_MEM_LOCATION_TYPE_HOST_NUMA : CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = source == Source::host_vmm ? 0 : home;
    if (source != Source::private_vmm && source != Source::host_vmm)
        properties.requestedHandleTypes = handle_type_of(source);
    CUmemGenericAllocationHandle handle = 0;
    must(DRIVER(cuMemCreate)(&handle, size, &properties, 0));
    must(DRIVER(cuMemMap)(address, size, 0, handle, 0));
    must(DRIVER(cuMemRelease)(handle));
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, user},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(DRIVER(cuMemSetAccess)(address, size, &access, 1));
}

ManyHandles::ManyHandles(size_t count, Source source) : source_(source), size_(offset_of(count))
{
    const Using scope;
    must(DRIVER(cuMemAddressReserve)(&base_, size_, 0, 0, 0));
    for (size_t i = 0; i < count; ++i)
        map_new_handle(edge(i), edge(i + 1) - edge(i), source_, 0, 0);
}

ManyHandles::~ManyHandles()
{
    EXPECT_EQ(DRIVER(cuMemUnmap)(base_, size_), CUDA_SUCCESS);
    EXPECT_EQ(DRIVER(cuMemAddressFree)(base_, size_), CUDA_SUCCESS);
}

void ManyHandles::replace(size_t handle) const
{
    const Using scope;
    must(DRIVER(cuMemUnmap)(edge(handle), edge(handle + 1) - edge(handle)));
    map_new_handle(edge(handle), edge(handle + 1) - edge(handle), source_, 0, 0);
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
