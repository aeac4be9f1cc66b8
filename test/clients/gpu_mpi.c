/* Two MPI ranks exchange CUDA buffers. The argument is the link to expect: "shm" or "tcp". */
#include "verify.h"

#include <mpi.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* The driver is loaded at run time, so that this builds without the toolkit. */
#define CUDA(name, parameters, ...)                                                                \
    VERIFY(((int(*) parameters)dlsym(driver, name))(__VA_ARGS__) == 0)

enum { segment_size = 8192 };

static void* driver;
static const char* link_name;
static int rank;

static void start_cuda(void)
{
    void* context = NULL;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    VERIFY(driver != NULL);
    CUDA("cuInit", (unsigned), 0);
    CUDA("cuDevicePrimaryCtxRetain", (void**, int), &context, 0);
    CUDA("cuCtxPushCurrent_v2", (void*), context);
}

static void copy(void* to, const void* from, size_t size)
{
    CUDA("cuMemcpy", (void*, const void*, size_t), to, from, size);
    CUDA("cuStreamSynchronize", (void*), NULL);
}

static void* filled_on_device(size_t size, int seed)
{
    void* device = NULL;
    void* host = filled(size, seed);
    CUDA("cuMemAlloc_v2", (void**, size_t), &device, size);
    copy(device, host, size);
    free(host);
    return device;
}

static void verify_and_free(void* device, size_t size, int seed)
{
    void* host = allocate(size);
    copy(host, device, size);
    VERIFY(is_filled(host, size, seed));
    free(host);
    CUDA("cuMemFree_v2", (void*), device);
}

/* Sends from device memory to the other rank, which does the same. */
static void swap(void* into, int size, const char* over, const char* protocol)
{
    void* out = filled_on_device(size, size + rank);
    const uint64_t before = operations_started(over, protocol);
    MPI_Sendrecv(out, size, MPI_BYTE, 1 - rank, 0, into, size, MPI_BYTE, 1 - rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (operations_started(over, protocol) != before + 1)
        fail("%d bytes did not go by %s over %s", size, protocol, over);
    verify_and_free(out, size, size + rank);
}

static void device_to_device(int size)
{
    void* in = filled_on_device(size, 0);
    if (size <= segment_size)
        swap(in, size, link_name, "eager");
    else
        swap(in, size, "cuda_ipc", "rndv/get/zcopy");
    verify_and_free(in, size, size + 1 - rank);
}

static void device_to_host(int size)
{
    void* in = allocate(size);
    swap(in, size, link_name, size <= segment_size ? "eager" : "rndv/send/ppln");
    VERIFY(is_filled(in, size, size + 1 - rank));
    free(in);
}

static void broadcast(int size)
{
    void* buffer = filled_on_device(size, rank);
    MPI_Bcast(buffer, size, MPI_BYTE, 1, MPI_COMM_WORLD);
    verify_and_free(buffer, size, 1);
}

int main(int argc, char** argv)
{
    static const int sizes[] = {1, segment_size, segment_size + 1, 1 << 20, (20 << 20) + 3};
    VERIFY(argc == 2);
    link_name = argv[1];
    expect_transport(link_name);
    start_cuda();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    verify_weft_is_loaded();
    for (size_t i = 0; i < COUNT(sizes); i++) {
        device_to_device(sizes[i]);
        device_to_host(sizes[i]);
        broadcast(sizes[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        puts("all cases passed on 2 ranks");
    MPI_Finalize();
    return 0;
}
