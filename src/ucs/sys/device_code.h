/* What the headers for GPU kernels build on. Host code may include it too. */
#ifndef WEFT_UCS_SYS_DEVICE_CODE_H
#define WEFT_UCS_SYS_DEVICE_CODE_H
/* NOLINTBEGIN(modernize-*): this is C */

#include <ucs/sys/compiler_def.h>

#include <stdint.h>
#include <stdio.h>

/** Marks a function that kernels call. */
#ifdef __CUDACC__
#define UCS_F_DEVICE static __device__ __forceinline__
#else
#define UCS_F_DEVICE static inline
#endif

#define UCS_DEVICE_NUM_THREADS_IN_WARP 32

/** Which threads make a call together. All of them must make it, with the same arguments. */
typedef enum {
    UCS_DEVICE_LEVEL_THREAD = 0,
    UCS_DEVICE_LEVEL_WARP = 1,
    UCS_DEVICE_LEVEL_BLOCK = 2,
    UCS_DEVICE_LEVEL_GRID = 3 /**< Only in a kernel from cudaLaunchCooperativeKernel. */
} ucs_device_level_t;

/** For host code. */
static inline const char* ucs_device_level_name(ucs_device_level_t level)
{
    static const char* const names[] = {"thread", "warp", "block", "grid"};
    return (unsigned)level <= UCS_DEVICE_LEVEL_GRID ? names[level] : "unknown";
}

#ifdef __CUDACC__

/** A load that acquires, with respect to every GPU and processor. */
UCS_F_DEVICE uint64_t ucs_device_atomic64_read(const uint64_t* ptr)
{
    uint64_t value;
    asm volatile("ld.acquire.sys.b64 %0, [%1];" : "=l"(value) : "l"(ptr) : "memory");
    return value;
}

/** A store that releases, with respect to the same. */
UCS_F_DEVICE void ucs_device_atomic64_write(uint64_t* ptr, uint64_t value)
{
    asm volatile("st.release.sys.b64 [%0], %1;" ::"l"(ptr), "l"(value) : "memory");
}

/** These print a line from a kernel, with the numbers of its block and thread. */
#define ucs_device_printf(title, format, ...)                                                      \
    printf("%s [block %u, thread %u] " format "\n", title, blockIdx.x, threadIdx.x, ##__VA_ARGS__)
#define ucs_device_error(format, ...) ucs_device_printf("error", format, ##__VA_ARGS__)
#define ucs_device_debug(format, ...) ucs_device_printf("debug", format, ##__VA_ARGS__)

#endif

/* NOLINTEND(modernize-*) */
#endif
