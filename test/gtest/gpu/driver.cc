#include "driver.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <mutex>

namespace weft::test {
namespace {

constexpr std::array copying_calls{"cuMemcpyAsync", "cuMemcpy2DAsync", "cuLaunchKernel"};

void* driver_library()
{
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    return library;
}

std::string name_of(CUresult result)
{
    const char* name = nullptr;
    const bool is_known = DRIVER(cuGetErrorName)(result, &name) == CUDA_SUCCESS;
    return is_known ? name : "CUDA error " + std::to_string(result);
}

/// It is never destroyed, since the driver may have shut down by then.
struct Courier {
    Courier()
    {
        const Using context;
        must(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
        must(DRIVER(cuMemHostRegister)(pinned.bytes.data(), pinned.bytes.size(),
                                       CU_MEMHOSTREGISTER_PORTABLE));
    }

    void copy(uint64_t to, uint64_t from, size_t size) const
    {
        const Using context;
        must(DRIVER(cuMemcpyAsync)(to, from, size, stream));
        must(DRIVER(cuStreamSynchronize)(stream));
    }

    std::mutex lock;
    Pages pinned{mib};
    CUstream stream = nullptr;
};

Courier& courier()
{
    static Courier& only = *new Courier;
    return only;
}

} // namespace

std::string why_no_gpu()
{
    if (driver_library() == nullptr)
        return "this machine has no NVIDIA driver (libcuda.so.1)";
    const CUresult result = DRIVER(cuInit)(0);
    return result == CUDA_SUCCESS ? "" : "the NVIDIA driver found no GPU: " + name_of(result);
}

bool on_double()
{
    return dlsym(driver_library(), NAME_OF(cuda_double_reset)) != nullptr;
}

void* driver_function(const char* name)
{
    void* function = dlsym(driver_library(), name);
    if (function == nullptr)
        give_up(std::string("libcuda.so.1 does not export ") + name);
    return function;
}

void must(CUresult result, Caller caller)
{
    if (result != CUDA_SUCCESS)
        give_up(name_of(result), caller);
}

void break_call(const char* name, CUresult result, unsigned after)
{
    DRIVER(cuda_double_fail)(name, result, after);
}

void break_copies()
{
    for (const char* call : copying_calls)
        break_call(call);
}

void slow_down(unsigned milliseconds)
{
    if (on_double())
        DRIVER(cuda_double_delay)(milliseconds);
}

uint64_t submissions()
{
    uint64_t total = 0;
    for (const char* call : copying_calls)
        total += DRIVER(cuda_double_calls)(call);
    return total;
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
    must(reinterpret_cast<Create>(driver_function("cuCtxCreate_v2"))(&context, 0, device));
    must(DRIVER(cuCtxPopCurrent)(&context));
    return {context, [](CUcontext made) { DRIVER(cuCtxDestroy)(made); }};
}

void on_stream(const std::function<void(CUstream)>& work)
{
    const Using context;
    work(courier().stream);
    must(DRIVER(cuStreamSynchronize)(courier().stream));
}

void upload(uint64_t address, ConstBytes bytes)
{
    const std::lock_guard guard(courier().lock);
    for (size_t done = 0; done < bytes.size(); done += mib) {
        const size_t size = std::min(mib, bytes.size() - done);
        memcpy(courier().pinned.bytes.data(), &bytes[done], size);
        courier().copy(address + done, courier().pinned.address(), size);
    }
}

void download(uint64_t address, Bytes bytes)
{
    const std::lock_guard guard(courier().lock);
    for (size_t done = 0; done < bytes.size(); done += mib) {
        const size_t size = std::min(mib, bytes.size() - done);
        courier().copy(courier().pinned.address(), address + done, size);
        memcpy(&bytes[done], courier().pinned.bytes.data(), size);
    }
}

Pages::Pages(size_t size, uint64_t address)
{
    void* first = mmap(reinterpret_cast<void*>(address), size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (first == MAP_FAILED)
        give_up("cannot map memory");
    bytes = bytes_at(first, size);
}

Pages::~Pages()
{
    munmap(bytes.data(), bytes.size());
}

} // namespace weft::test
