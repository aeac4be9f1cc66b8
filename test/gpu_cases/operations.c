#include "operations.h"

#include <stdlib.h>
#include <string.h>

const char* const operation_names[] = {"get-4K", "256-gets", "recv-1M", "recv-4K-from-host",
                                       "256-recvs-from-host"};

char* buffer;
char* host_source;
struct window window;

static char* host_pattern(int seed)
{
    uint64_t* words = malloc(SPAN);
    for (size_t i = 0; i < SPAN / 8; i++) {
        words[i] = PATTERN_WORD(seed, i);
    }
    return (char*)words;
}

void allocate_buffers(enum gpu_memory kind, size_t length)
{
    buffer = gpu_allocate(kind, length);
    if (buffer == NULL) {
        stop(SKIPPED, "the driver does not allocate this kind");
    }
    gpu_fill(buffer, 0, length, pair.rank == 1 ? SOURCE : BLANK);
    host_source = host_pattern(SOURCE);
}

void start_with_window(void)
{
    start_pair();
    allocate_buffers(PLAIN, 64 * MIB);
    window = expose(buffer, 64 * MIB);
}

void clear_target(void)
{
    if (pair.rank == 0) {
        gpu_fill(buffer, 0, SPAN, BLANK);
    }
}

static size_t offset_of(int block)
{
    return (size_t)(block * 37 % BLOCKS) * 2 * BLOCK;
}

static int blocks_of(enum operation operation)
{
    return operation == GET_MANY || operation == RECEIVE_MANY ? BLOCKS : 1;
}

int post_operation(enum operation operation, void** requests)
{
    if (operation == RECEIVE_1M) {
        requests[0] = post_message(1, buffer, MIB, 1);
        return 1;
    }
    const bool is_get = operation == GET_ONE || operation == GET_MANY;
    const int count = is_get && pair.rank == 1 ? 0 : blocks_of(operation);
    char* own = pair.rank == 1 ? host_source : buffer;
    for (int i = 0; i < count; i++) {
        const size_t offset = offset_of(i);
        requests[i] = is_get ? post_get(own + offset, BLOCK, &window, offset)
                             : post_message(1, own + offset, BLOCK, 1000 + i);
    }
    return count;
}

ucs_status_t wait_for_all(void** requests, int count)
{
    ucs_status_t first_failure = UCS_OK;
    for (int i = 0; i < count; i++) {
        const ucs_status_t status = wait_for(requests[i]);
        first_failure = first_failure == UCS_OK ? status : first_failure;
    }
    return first_failure;
}

ucs_status_t run_operation(enum operation operation)
{
    void* requests[BLOCKS];
    return wait_for_all(requests, post_operation(operation, requests));
}

static bool has_landed(enum operation operation)
{
    char* found = malloc(SPAN);
    char* wanted = host_pattern(BLANK);
    for (int i = 0; i < blocks_of(operation); i++) {
        memcpy(wanted + offset_of(i), host_source + offset_of(i),
               operation == RECEIVE_1M ? MIB : BLOCK);
    }
    gpu_read(found, buffer, SPAN);
    const bool is_same = memcmp(found, wanted, SPAN) == 0;
    free(found);
    free(wanted);
    return is_same;
}

void judge(enum operation operation, ucs_status_t status)
{
    if (status != UCS_OK) {
        complain("rank %d: %s: %s", pair.rank, operation_names[operation],
                 ucs_status_string(status));
    } else if (pair.rank == 0 && !has_landed(operation)) {
        complain("%s: WRONG BYTES", operation_names[operation]);
    }
}

void warm_up(enum operation operation)
{
    for (int round = 0; round < 2; round++) {
        clear_target();
        barrier();
        const ucs_status_t status = run_operation(operation);
        barrier();
        judge(operation, status);
    }
}
