/* A send or a receive straight after a "synchronous" call on the default stream. CUDA lets those
 * calls return before they finish, unless the memory has SYNC_MEMOPS set. */
#include "cases.h"
#include "operations.h"

#include <stdlib.h>
#include <string.h>

#define LENGTH (512 * MIB)
#define HOST_LENGTH (4 * MIB)
#define ROUNDS 20
#define TAG 4

/* What rank 0 does before it transfers the last block of its buffer. */
enum way { UPLOAD, SET, COPY, DELAYED_UPLOAD, DELAYED_SET, DELAYED_SET_THEN_RECEIVE, WAYS };
static const char* const way_names[WAYS] = {"memcpy-H2D-4M,send",    "memset-512M,send",
                                            "memcpy-D2D-512M,send",  "kernel,memcpy-H2D-4K,send",
                                            "kernel,memset-4K,send", "kernel,memset-4K,recv"};

static char* host;
static char* second_buffer;
static char* block; /* The end of rank 0's buffer, and the start of rank 1's host memory. */

static int receiver_of(enum way way)
{
    return way == DELAYED_SET_THEN_RECEIVE ? 0 : 1;
}

static void write_on_default_stream(enum way way, char byte)
{
    if (way >= DELAYED_UPLOAD) {
        gpu_default_delay(2);
    }
    switch (way) {
    case UPLOAD:
        gpu_default_memcpy(buffer + LENGTH - HOST_LENGTH, host, HOST_LENGTH);
        break;
    case SET:
        gpu_default_memset(buffer, byte, LENGTH);
        break;
    case COPY:
        gpu_default_memcpy(buffer, second_buffer, LENGTH);
        break;
    case DELAYED_UPLOAD:
        gpu_default_memcpy(block, host, BLOCK);
        break;
    default:
        gpu_default_memset(block, way == DELAYED_SET ? byte : 0, BLOCK);
    }
}

/* Whether this rank is the receiver, and has other bytes than `byte`. */
static bool round_is_stale(enum way way, char byte)
{
    const int receiver = receiver_of(way);
    memset(host, pair.rank == receiver ? 0 : byte, HOST_LENGTH);
    if (pair.rank == 0) {
        if (way == COPY) {
            gpu_default_memset(second_buffer, byte, LENGTH);
        }
        gpu_synchronise();
    }
    barrier();
    if (pair.rank == 0) {
        write_on_default_stream(way, byte);
    }
    FINISH(post_message(1 - receiver, block, BLOCK, TAG));
    if (pair.rank == 0) {
        gpu_synchronise();
        if (receiver == 0) {
            gpu_read(host, block, BLOCK);
        }
    }
    return pair.rank == receiver && (host[0] != byte || memcmp(host, host + 1, BLOCK - 1) != 0);
}

void default_stream(void)
{
    block = host = malloc(HOST_LENGTH);
    start_pair();
    if (pair.rank == 0) {
        buffer = gpu_allocate(PLAIN, LENGTH);
        second_buffer = gpu_allocate(PLAIN, LENGTH);
        block = buffer + LENGTH - BLOCK;
        note("rounds of %d with stale bytes:", ROUNDS);
    }
    for (int i = 0; i < 3; i++) { /* The library has seen the buffer, in both directions. */
        FINISH(post_message(0, block, BLOCK, TAG));
        FINISH(post_message(1, block, BLOCK, TAG));
    }
    for (enum way way = UPLOAD; way < WAYS; way++) {
        int stale = 0;
        for (int round = 0; round < ROUNDS; round++) {
            stale += round_is_stale(way, (char)(1 + way * ROUNDS + round));
        }
        barrier();
        if (pair.rank == receiver_of(way)) {
            note(" %s %d", way_names[way], stale);
            if (stale != 0) {
                complain("WRONG BYTES after %s", way_names[way]);
            }
        }
        barrier();
    }
    end_pair();
}
