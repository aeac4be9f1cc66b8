/* A client of the device-side API. device_api.cu is compiled once for each set of headers. */
#pragma once

#include <ucp/api/ucp.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum put_level { BY_THREADS, BY_WARPS, BY_BLOCKS, BY_THE_GRID };

/* The groups of a kernel each put their share of the bytes, and then add 1 to the counter. */
struct put_shape {
    enum put_level level;
    size_t from; /* Offsets in the two buffers. */
    size_t to;
    size_t length;
    unsigned blocks;
    unsigned width; /* A block's threads in x and y. */
    unsigned height;
};

struct device_place {
    uint64_t address;
    ucp_rkey_h rkey;
};

struct device_api {
    bool is_wefts; /* OpenUCX's have no grid level, and check nothing. */
    /* Makes the lists that the next three use. */
    ucs_status_t (*open)(ucp_worker_h worker, ucp_ep_h ep, ucp_mem_h source, char* base,
                         struct device_place data, struct device_place counter);
    /* Returns the kernel's time in seconds, or a negative number if a call failed in it. */
    double (*put)(const struct put_shape* put);
    /* Whether what must fail does: a gap, a bad index, a bad counter and a grid that cannot meet.
     */
    bool (*refuses)(void);
    void (*close)(void);

    ucs_status_t (*init_counter)(ucp_worker_h worker, void* counter);
    uint64_t (*read_counter)(ucp_worker_h worker, void* counter);
    /* Starts a kernel that waits for the counter, at once compares the bytes and their surroundings
     * with the patterns of two seeds, and sets the counter back to 0. */
    void (*watch)(const struct put_shape* put, const char* base, void* counter, int source,
                  int blank);
    bool (*has_seen_it)(void);
};

static inline unsigned count_groups(const struct put_shape* put)
{
    const unsigned threads = put->width * put->height;
    return put->level == BY_THE_GRID ? 1
           : put->level == BY_BLOCKS ? put->blocks
           : put->level == BY_WARPS  ? put->blocks * ((threads + 31) / 32)
                                     : put->blocks * threads;
}

/* Null unless run.sh has built them. */
extern const struct device_api wefts_headers __attribute__((weak));
extern const struct device_api other_headers __attribute__((weak));

#ifdef __cplusplus
}
#endif
