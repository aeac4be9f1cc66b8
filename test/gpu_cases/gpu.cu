#include "gpu.h"

#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <cstdio>
#include <initializer_list>

#define RUNTIME(call) require(#call, call)
// The driver is bound by name, so that the program starts on a machine without one.
#define TRY_DRIVER(name, ...) reinterpret_cast<decltype(&name)>(driver_function(#name))(__VA_ARGS__)
#define DRIVER(name, ...)                                                                          \
    require(#name, reinterpret_cast<decltype(&name)>(driver_function(#name))(__VA_ARGS__))

namespace {

/// In pinned memory, where kernels and the host both see them.
struct Flags {
    volatile int differs;
    volatile int has_started;
    volatile int may_end;
    volatile int never_set;
    volatile int never_read;
};

Flags* flags;
cudaStream_t work_stream;
cudaStream_t load_stream;
cudaStream_t capture_stream;
cudaGraphExec_t own_graph;
int sm_count;
int blocks_per_sm;

pthread_t capturer;
sem_t capture_has_begun;
sem_t capture_may_end;
cudaError_t capture_result;

void require(const char* call, cudaError_t result)
{
    if (result != cudaSuccess) {
        gpu_failed(call, cudaGetErrorName(result));
    }
}

void require(const char* call, CUresult result)
{
    if (result != CUDA_SUCCESS) {
        char text[32];
        std::snprintf(text, sizeof text, "CUresult %d", static_cast<int>(result));
        gpu_failed(call, text);
    }
}

void* driver_function(const char* name)
{
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    void* found = library != nullptr ? dlsym(library, name) : nullptr;
    if (found == nullptr) {
        gpu_failed(name, "no such symbol");
    }
    return found;
}

__device__ size_t thread_index()
{
    return size_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ size_t thread_count()
{
    return size_t{gridDim.x} * blockDim.x;
}

__device__ unsigned long long nanoseconds()
{
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__global__ void fill(uint64_t* words, size_t first, size_t end, int seed)
{
    for (size_t i = first + thread_index(); i < end; i += thread_count()) {
        words[i] = PATTERN_WORD(seed, i);
    }
}

__global__ void compare(const uint64_t* words, size_t first, size_t end, int seed,
                        volatile int* differs)
{
    int is_wrong = 0;
    for (size_t i = first + thread_index(); i < end; i += thread_count()) {
        is_wrong |= words[i] != PATTERN_WORD(seed, i);
    }
    if (__syncthreads_or(is_wrong) && threadIdx.x == 0) {
        *differs = 1;
    }
}

__global__ void nothing() {}

__global__ void loaded_late() {}

__device__ int round_number;

__global__ void start_round()
{
    ++round_number;
}

__global__ void produce(uint64_t* words, size_t count)
{
    for (size_t i = thread_index(); i < count; i += thread_count()) {
        words[i] = PATTERN_WORD(round_number, i);
    }
}

__global__ void consume(const uint64_t* words, size_t count, volatile int* differs)
{
    int is_wrong = 0;
    for (size_t i = thread_index(); i < count; i += thread_count()) {
        is_wrong |= words[i] != PATTERN_WORD(round_number, i);
    }
    if (__syncthreads_or(is_wrong) && threadIdx.x == 0) {
        *differs = 1;
    }
}

__global__ void __launch_bounds__(1024, 2)
    spin(unsigned long long duration, volatile int* has_started, volatile int* may_end)
{
    if (threadIdx.x == 0) {
        const unsigned long long begun = nanoseconds();
        if (blockIdx.x == 0) {
            *has_started = 1;
            __threadfence_system();
        }
        while (nanoseconds() - begun < duration && !*may_end) {
            __nanosleep(100000);
        }
    }
    __syncthreads();
}

unsigned long long in_nanoseconds(double ms)
{
    return static_cast<unsigned long long>(ms * 1e6);
}

void finish_work()
{
    RUNTIME(cudaGetLastError());
    RUNTIME(cudaStreamSynchronize(work_stream));
}

/// Only the GPU gets access, also to memory that lies on the host. The handles are kept, as
/// PyTorch keeps them.
char* allocate_vmm(gpu_memory kind, size_t length)
{
    constexpr size_t piece = 2 << 20;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type =
        kind == HOST_VMM ? CU_MEM_LOCATION_TYPE_HOST_NUMA : CU_MEM_LOCATION_TYPE_DEVICE;
    properties.requestedHandleTypes =
        kind == SHAREABLE_VMM ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
    CUdeviceptr base = 0;
    DRIVER(cuMemAddressReserve, &base, length, 0, 0, 0);
    for (size_t done = 0; done < length; done += piece) {
        CUmemGenericAllocationHandle handle = 0;
        const CUresult result = TRY_DRIVER(cuMemCreate, &handle, piece, &properties, 0);
        if (result != CUDA_SUCCESS && kind == HOST_VMM) {
            return nullptr;
        }
        require("cuMemCreate", result);
        DRIVER(cuMemMap, base + done, piece, 0, handle, 0);
    }
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    DRIVER(cuMemSetAccess, base, length, &access, 1);
    return reinterpret_cast<char*>(base);
}

void await(sem_t& semaphore)
{
    while (sem_wait(&semaphore) != 0) {
    }
}

void* capture(void* /*argument*/)
{
    RUNTIME(cudaSetDevice(0));
    RUNTIME(cudaStreamBeginCapture(capture_stream, cudaStreamCaptureModeGlobal));
    nothing<<<1, 1, 0, capture_stream>>>();
    sem_post(&capture_has_begun);
    await(capture_may_end);
    nothing<<<1, 1, 0, capture_stream>>>();
    cudaGraph_t graph = nullptr;
    capture_result = cudaStreamEndCapture(capture_stream, &graph);
    if (capture_result == cudaSuccess) {
        cudaGraphDestroy(graph);
    }
    return nullptr;
}

} // namespace

const char* gpu_start()
{
    int count = 0;
    const cudaError_t found = cudaGetDeviceCount(&count);
    if (found == cudaErrorNoDevice || found == cudaErrorInsufficientDriver ||
        found == cudaErrorStubLibrary) {
        return cudaGetErrorName(found);
    }
    RUNTIME(cudaSetDevice(0));
    RUNTIME(cudaFree(nullptr));
    RUNTIME(cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, 0));
    RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_sm, spin, 1024, 0));
    RUNTIME(cudaHostAlloc(&flags, 4096, cudaHostAllocMapped | cudaHostAllocPortable));
    flags->differs = flags->has_started = flags->may_end = flags->never_set = 0;
    for (cudaStream_t* stream : {&work_stream, &load_stream, &capture_stream}) {
        RUNTIME(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
    }
    // Every kernel is loaded now, so that no later wait is this program's own.
    fill<<<1, 256, 0, work_stream>>>(nullptr, 0, 0, 0);
    compare<<<1, 256, 0, work_stream>>>(nullptr, 0, 0, 0, &flags->differs);
    nothing<<<1, 1, 0, work_stream>>>();
    spin<<<1, 32, 0, work_stream>>>(0, &flags->never_read, &flags->never_set);
    RUNTIME(cudaGetLastError());
    gpu_synchronise();
    return nullptr;
}

void gpu_synchronise()
{
    RUNTIME(cudaDeviceSynchronize());
}

char* gpu_allocate(gpu_memory kind, size_t length)
{
    char* base = nullptr;
    if (kind == PLAIN) {
        RUNTIME(cudaMalloc(&base, length));
    } else if (kind == MANAGED) {
        RUNTIME(cudaMallocManaged(&base, length));
    } else if (kind == POOL) {
        RUNTIME(cudaMallocAsync(&base, length, work_stream));
        RUNTIME(cudaStreamSynchronize(work_stream));
    } else if (kind == SHAREABLE_POOL) {
        cudaMemPoolProps properties{};
        properties.allocType = cudaMemAllocationTypePinned;
        properties.handleTypes = cudaMemHandleTypePosixFileDescriptor;
        properties.location.type = cudaMemLocationTypeDevice;
        cudaMemPool_t pool = nullptr;
        RUNTIME(cudaMemPoolCreate(&pool, &properties));
        RUNTIME(cudaMallocFromPoolAsync(&base, length, pool, work_stream));
        RUNTIME(cudaStreamSynchronize(work_stream));
    } else {
        base = allocate_vmm(kind, length);
    }
    return base;
}

char* gpu_allocate_elsewhere(const void* contents, size_t length, int* device)
{
    // Each toolkit's header has another version of these two, and every driver has these.
    using Create = CUresult (*)(CUcontext*, unsigned, CUdevice);
    using Synchronise = CUresult (*)();
    int count = 0;
    RUNTIME(cudaGetDeviceCount(&count));
    *device = count > 1 ? 1 : 0;
    CUcontext context = nullptr;
    require("cuCtxCreate",
            reinterpret_cast<Create>(driver_function("cuCtxCreate_v2"))(&context, 0, *device));
    CUdeviceptr base = 0;
    DRIVER(cuMemAlloc_v2, &base, length);
    DRIVER(cuMemcpyHtoD_v2, base, contents, length);
    require("cuCtxSynchronize",
            reinterpret_cast<Synchronise>(driver_function("cuCtxSynchronize"))());
    DRIVER(cuCtxPopCurrent_v2, &context);
    return reinterpret_cast<char*>(base);
}

void gpu_free(void* plain)
{
    RUNTIME(cudaFree(plain));
}

size_t gpu_free_bytes()
{
    size_t available = 0;
    size_t total = 0;
    RUNTIME(cudaMemGetInfo(&available, &total));
    return available;
}

void gpu_fill(char* base, size_t offset, size_t length, int seed)
{
    fill<<<sm_count * 4, 256, 0, work_stream>>>(reinterpret_cast<uint64_t*>(base), offset / 8,
                                                (offset + length) / 8, seed);
    finish_work();
}

bool gpu_holds(const char* base, size_t offset, size_t length, int seed)
{
    flags->differs = 0;
    compare<<<sm_count * 4, 256, 0, work_stream>>>(reinterpret_cast<const uint64_t*>(base),
                                                   offset / 8, (offset + length) / 8, seed,
                                                   &flags->differs);
    finish_work();
    return flags->differs == 0;
}

void gpu_read(void* to, const void* from, size_t length)
{
    RUNTIME(cudaMemcpyAsync(to, from, length, cudaMemcpyDefault, work_stream));
    RUNTIME(cudaStreamSynchronize(work_stream));
}

void gpu_tiny_kernel()
{
    nothing<<<1, 1, 0, work_stream>>>();
    RUNTIME(cudaStreamSynchronize(work_stream));
}

void gpu_load_start(int waves, double ms)
{
    flags->has_started = flags->may_end = 0;
    __sync_synchronize();
    const int blocks = waves != 0 ? waves * sm_count * blocks_per_sm : 1;
    const int threads = waves != 0 ? 1024 : 32;
    spin<<<blocks, threads, 0, load_stream>>>(in_nanoseconds(ms), &flags->has_started,
                                              &flags->may_end);
    RUNTIME(cudaGetLastError());
    while (flags->has_started == 0) {
        usleep(100);
    }
    usleep(1000);
}

bool gpu_load_is_running()
{
    const cudaError_t result = cudaStreamQuery(load_stream);
    cudaGetLastError();
    return result == cudaErrorNotReady;
}

void gpu_load_stop()
{
    flags->may_end = 1;
    __sync_synchronize();
    RUNTIME(cudaStreamSynchronize(load_stream));
}

void gpu_capture_begin()
{
    sem_init(&capture_has_begun, 0, 0);
    sem_init(&capture_may_end, 0, 0);
    if (pthread_create(&capturer, nullptr, capture, nullptr) != 0) {
        gpu_failed("pthread_create", "failed");
    }
    await(capture_has_begun);
}

const char* gpu_capture_end()
{
    sem_post(&capture_may_end);
    pthread_join(capturer, nullptr);
    cudaGetLastError();
    return capture_result == cudaSuccess ? nullptr : cudaGetErrorName(capture_result);
}

void* gpu_stream()
{
    return work_stream;
}

void gpu_stream_wait()
{
    finish_work();
}

void gpu_stream_delay(double ms)
{
    spin<<<1, 32, 0, work_stream>>>(in_nanoseconds(ms), &flags->never_read, &flags->never_set);
}

void gpu_stream_produce(char* base, size_t length)
{
    start_round<<<1, 1, 0, work_stream>>>();
    produce<<<sm_count, 256, 0, work_stream>>>(reinterpret_cast<uint64_t*>(base), length / 8);
}

void gpu_stream_consume(const char* base, size_t length)
{
    consume<<<sm_count, 256, 0, work_stream>>>(reinterpret_cast<const uint64_t*>(base), length / 8,
                                               &flags->differs);
}

void gpu_stream_new_kernel()
{
    loaded_late<<<1, 1, 0, work_stream>>>();
}

int gpu_stream_rounds()
{
    int rounds = 0;
    finish_work();
    RUNTIME(cudaMemcpyFromSymbol(&rounds, round_number, sizeof rounds));
    return flags->differs != 0 ? -1 : rounds;
}

void gpu_graph_begin()
{
    RUNTIME(cudaStreamBeginCapture(work_stream, cudaStreamCaptureModeGlobal));
}

void gpu_graph_end()
{
    cudaGraph_t captured = nullptr;
    RUNTIME(cudaStreamEndCapture(work_stream, &captured));
    RUNTIME(cudaGraphInstantiateWithFlags(&own_graph, captured, 0));
    RUNTIME(cudaGraphDestroy(captured));
}

void gpu_graph_launch()
{
    RUNTIME(cudaGraphLaunch(own_graph, work_stream));
}

void gpu_graph_destroy()
{
    RUNTIME(cudaGraphExecDestroy(own_graph));
}

void gpu_default_delay(double ms)
{
    spin<<<1, 32>>>(in_nanoseconds(ms), &flags->never_read, &flags->never_set);
    RUNTIME(cudaGetLastError());
}

void gpu_default_memset(void* to, int byte, size_t length)
{
    RUNTIME(cudaMemset(to, byte, length));
}

void gpu_default_memcpy(void* to, const void* from, size_t length)
{
    RUNTIME(cudaMemcpy(to, from, length, cudaMemcpyDefault));
}
