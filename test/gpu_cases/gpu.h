/* The GPU, as the cases use it. Any CUDA error ends the case through gpu_failed(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The 8-byte word at `index` of the pattern `seed`. */
#define PATTERN_WORD(seed, index)                                                                  \
    ((((uint64_t)(seed) << 48) ^ ((uint64_t)(index) + 1)) * 0x9e3779b97f4a7c15ULL)

/* Those of virtual memory management (VMM) come in handles of 2 MiB. */
enum gpu_memory { PLAIN, POOL, SHAREABLE_POOL, MANAGED, SHAREABLE_VMM, PRIVATE_VMM, HOST_VMM };

void gpu_failed(const char* call, const char* error);

/* Returns null, or why there is no GPU. */
const char* gpu_start(void);
void gpu_synchronise(void);

/* Null if the driver refuses HOST_VMM. */
char* gpu_allocate(enum gpu_memory kind, size_t length);
/* In a new context, on the second GPU if there is one. */
char* gpu_allocate_elsewhere(const void* contents, size_t length, int* device);
void gpu_free(void* plain);
size_t gpu_free_bytes(void);

/* These use a private stream, and wait for it. Offsets and lengths are multiples of 8. */
void gpu_fill(char* base, size_t offset, size_t length, int seed);
bool gpu_holds(const char* base, size_t offset, size_t length, int seed);
void gpu_read(void* to, const void* from, size_t length);
void gpu_tiny_kernel(void);

/* Starts `waves` rounds of blocks that each last `ms`, and returns when they run. They fill every
 * SM, or with `waves` 0 there is one block of one warp. They always end by themselves. */
void gpu_load_start(int waves, double ms);
bool gpu_load_is_running(void);
void gpu_load_stop(void);

/* Another thread captures a graph in global mode. The end gives null, or the error's name. */
void gpu_capture_begin(void);
const char* gpu_capture_end(void);

/* The private stream, and work for it that nothing waits for. */
void* gpu_stream(void);
void gpu_stream_wait(void);
void gpu_stream_delay(double ms);
/* Starts a round, and fills the range with the pattern that has that round's number. */
void gpu_stream_produce(char* base, size_t length);
/* Compares the range with that pattern. */
void gpu_stream_consume(const char* base, size_t length);
/* Launches a kernel that has not been loaded yet, the first time. */
void gpu_stream_new_kernel(void);
/* Waits. Gives the number of rounds so far, or -1 if a comparison has failed. */
int gpu_stream_rounds(void);
/* What is given to the stream between the first two becomes the graph that the third launches. */
void gpu_graph_begin(void);
void gpu_graph_end(void);
void gpu_graph_launch(void);
void gpu_graph_destroy(void);

/* What a plain CUDA program does on the default stream. None of them adds a wait. */
void gpu_default_delay(double ms);
void gpu_default_memset(void* to, int byte, size_t length);
void gpu_default_memcpy(void* to, const void* from, size_t length);

#ifdef __cplusplus
}
#endif
