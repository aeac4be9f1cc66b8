/* Application-owned buffers, on the host or on a CUDA device, filled and checked by seed. */
#ifndef BUFFER_H
#define BUFFER_H

#include "pair.h"

#include <sys/mman.h>

static int on_cuda;
static int on_own_mapping; /* host buffers come from mmap, not from malloc */

/* The driver is loaded at run time, so the programs build without the CUDA toolkit. */
#define CUDA(name, ...) CUDA_WORDS(name, __VA_ARGS__, 0, 0, 0)
/* Its calls take up to three arguments, each in a register of its own, and ignore the others. */
#define CUDA_WORDS(name, a, b, c, ...)                                                             \
    REQUIRE(((cuda_call_t*)dlsym(cuda_driver, #name))((uintptr_t)(a), (uintptr_t)(b),              \
                                                      (uintptr_t)(c)) == 0)
typedef int cuda_call_t(uintptr_t, uintptr_t, uintptr_t);
static void* cuda_driver;

static inline void start_cuda(void)
{
    void* context;
    cuda_driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    REQUIRE(cuda_driver != NULL);
    CUDA(cuInit, 0);
    CUDA(cuDevicePrimaryCtxRetain, &context, 0);
    CUDA(cuCtxSetCurrent, context);
}

static inline char* buffer_new(size_t length)
{
    void* data;
    if (on_cuda) {
        CUDA(cuMemAlloc_v2, &data, length);
    } else if (on_own_mapping) {
        data = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(data != MAP_FAILED);
    } else {
        REQUIRE(posix_memalign(&data, 4096, length) == 0);
    }
    return data;
}

static inline void buffer_free(char* data)
{
    if (on_cuda) {
        CUDA(cuMemFree_v2, data);
    } else if (!on_own_mapping) {
        free(data);
    }
}

static inline void write_pattern(char* host, size_t length, uint64_t seed)
{
    uint64_t word = seed * 0x9e3779b97f4a7c15ull + 1;
    for (size_t at = 0; at < length; at += sizeof word) {
        word = word * 6364136223846793005ull + 1442695040888963407ull;
        memcpy(host + at, &word, length - at < sizeof word ? length - at : sizeof word);
    }
}

static inline void buffer_fill(char* data, size_t length, uint64_t seed)
{
    if (!on_cuda) {
        write_pattern(data, length, seed);
        return;
    }
    char* host = malloc(length);
    write_pattern(host, length, seed);
    CUDA(cuMemcpyHtoD_v2, data, host, length);
    CUDA(cuCtxSynchronize, 0);
    free(host);
}

static inline int buffer_equals(const char* data, const char* expected, size_t length)
{
    char* copy = on_cuda ? malloc(length) : NULL;
    if (on_cuda) {
        CUDA(cuMemcpyDtoH_v2, copy, data, length);
    }
    int same = memcmp(on_cuda ? copy : data, expected, length) == 0;
    free(copy);
    return same;
}

static inline int buffer_holds(const char* data, size_t length, uint64_t seed)
{
    char* expected = malloc(length);
    write_pattern(expected, length, seed);
    int same = buffer_equals(data, expected, length);
    free(expected);
    return same;
}

#endif
