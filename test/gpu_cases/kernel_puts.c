/* The device-side API: rank 1's kernels put and count, and rank 0's wait for that and compare. */
#include "cases.h"
#include "device_api.h"
#include "operations.h"

#define ROOM (512 * MIB) /* In VMM memory that is 256 handles. */
#define MARGIN 64        /* What the kernel compares on each side of a put. */

static const char* const level_names[] = {"threads", "warps", "blocks", "the grid"};
static const struct device_api* api;
static char* counter;

static void put_and_watch(const struct put_shape* put)
{
    if (pair.rank == 0) {
        gpu_fill(buffer, (put->to - MARGIN) / 8 * 8, (put->length + 3 * MARGIN) / 8 * 8, BLANK);
        api->watch(put, buffer, counter, SOURCE, BLANK);
        CHECK(api->read_counter(pair.worker, counter) == 0);
    }
    quiet_barrier();
    if (pair.rank == 0 ? !api->has_seen_it() : api->put(put) < 0) {
        complain("rank %d: %zu bytes from %zu to %zu by %s", pair.rank, put->length, put->from,
                 put->to, level_names[put->level]);
    }
    quiet_barrier();
}

static void put_every_shape(enum put_level level)
{
    /* Aligned alike to 16 bytes, to 4 and to 1; across handles; at the end; short; empty. */
    static const size_t shapes[][3] = {{0, 128, MIB},        {3, 2 * MIB - 13, 100001},
                                       {5, 129, 70001},      {2, ROOM - 40000, 39001},
                                       {1, 2 * MIB - 15, 7}, {0, 128, 0}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        struct put_shape put = {level, shapes[i][0], shapes[i][1], shapes[i][2], 3, 64, 1};
        put_and_watch(&put);
        if (api->is_wefts) { /* Two dimensions, and a warp that is not full. */
            put.width = 10;
            put.height = 5;
            put_and_watch(&put);
        }
    }
}

/* Rank 0 runs nothing meanwhile, and reads the counter from the host. */
static void time_a_long_put(const char* kind)
{
    const struct put_shape put = {BY_BLOCKS, 0, 0, ROOM, 1024, 512, 1};
    if (pair.rank == 1) {
        CHECK(api->put(&put) > 0);
        note("%s %.0f GB/s; ", kind, ROOM / api->put(&put) / 1e9);
    }
    quiet_barrier();
    if (pair.rank == 0) {
        CHECK(api->read_counter(pair.worker, counter) == (uint64_t)2 * count_groups(&put));
        CHECK(gpu_holds(buffer, 0, ROOM, SOURCE));
    }
}

static void put_into(enum gpu_memory kind, const char* name)
{
    allocate_buffers(kind, ROOM);
    counter = gpu_allocate(PLAIN, 8);
    gpu_fill(counter, 0, 8, BLANK);
    const ucs_status_t status = api->init_counter(pair.worker, counter);
    if (status == UCS_ERR_NOT_IMPLEMENTED) {
        stop(SKIPPED, "this library has no device-side API");
    }
    MUST(status);
    const struct window data = expose(buffer, ROOM);
    const struct window count = expose(counter, 8);
    if (pair.rank == 1) {
        MUST(api->open(pair.worker, pair.ep, data.memh, buffer,
                       (struct device_place){data.remote, data.rkey},
                       (struct device_place){count.remote, count.rkey}));
        CHECK(api->refuses());
    }
    barrier();
    for (int level = BY_THREADS; level <= (api->is_wefts ? BY_THE_GRID : BY_BLOCKS); level++) {
        put_every_shape(level);
    }
    time_a_long_put(name);
    if (pair.rank == 1) {
        api->close();
    }
    hide(&data);
    hide(&count);
}

static void put_from_kernels(const struct device_api* chosen)
{
    if (chosen == NULL) {
        stop(SKIPPED, "build it with WEFT_OTHER_HEADERS set to OpenUCX's include directory");
    }
    api = chosen;
    start_pair();
    put_into(PLAIN, "plain");
    put_into(SHAREABLE_VMM, "VMM");
    put_into(SHAREABLE_POOL, "pool");
    end_pair();
}

void kernel_put(void)
{
    put_from_kernels(&wefts_headers);
}

void kernel_put_with_other_headers(void)
{
    put_from_kernels(&other_headers);
}
