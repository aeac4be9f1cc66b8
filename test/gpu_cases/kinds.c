/* Each kind of memory, at both ends of messages and gets, and memory of a second context. */
#include "cases.h"
#include "operations.h"

/* Sends `count` messages from rank 1, `stride` apart. Returns the seconds for each. */
static double time_messages(size_t offset, size_t stride, size_t length, int count,
                            const char* what)
{
    if (pair.rank == 0) {
        gpu_fill(buffer, offset, stride * (count - 1) + length, BLANK);
    }
    barrier();
    const double begun = now();
    for (int i = 0; i < count; i++) {
        const ucs_status_t status =
            wait_for(post_message(1, buffer + offset + i * stride, length, 2));
        EXPECT(status == UCS_OK, "rank %d: %s: %s", pair.rank, what, ucs_status_string(status));
    }
    const double seconds = (now() - begun) / count;
    barrier();
    for (int i = 0; pair.rank == 0 && i < (stride != 0 ? count : 1); i++) {
        EXPECT(gpu_holds(buffer, offset + i * stride, length, SOURCE), "%s: WRONG BYTES", what);
    }
    return seconds;
}

static void note_in_rank_0(const char* before, double figure, const char* after)
{
    if (pair.rank == 0) {
        note("%s %.1f %s", before, figure, after);
    }
}

#define LONG_GET (16 * MIB)
#define MOST_AT_ONCE 8

static void get_at_once(char* base, size_t offset, int count)
{
    void* requests[MOST_AT_ONCE];
    for (int i = 0; i < count; i++, offset += LONG_GET) {
        requests[i] = post_get(base + offset, LONG_GET, &window, offset);
    }
    MUST(wait_for_all(requests, count));
}

/* From the end of the peer's buffer to the same place in `base`. */
static void time_long_gets(char* base, size_t length, int count, const char* label)
{
    const size_t span = count * LONG_GET;
    const size_t offset = length - span;
    get_at_once(base, offset, count);
    gpu_fill(base, 0, length, BLANK);
    int rounds = 0;
    const double begun = now();
    for (; rounds == 0 || now() - begun < 0.1; rounds++) {
        get_at_once(base, offset, count);
    }
    note("%s %.0f GB/s; ", label, (double)rounds * span / (now() - begun) / 1e9);
    EXPECT(gpu_holds(base, offset, span, SOURCE), "%s: WRONG BYTES", label);
}

static void time_gets(enum gpu_memory kind, size_t length)
{
    time_long_gets(buffer, length, 1, "16M get");
    time_long_gets(buffer, length, MOST_AT_ONCE, "8 at once");
    if (kind != PLAIN) {
        time_long_gets(gpu_allocate(PLAIN, length), length, 1, "1 into plain memory");
    }

    MUST(run_operation(GET_MANY));
    clear_target();
    int rounds = 0;
    const double begun = now();
    for (; rounds == 0 || now() - begun < 0.1; rounds++) {
        MUST(run_operation(GET_MANY));
    }
    note("4K gets %.2f GB/s; ", (double)rounds * BLOCKS * BLOCK / (now() - begun) / 1e9);
    judge(GET_MANY, UCS_OK);
}

static void exercise(enum gpu_memory kind, size_t length)
{
    start_pair();
    allocate_buffers(kind, length);
    time_messages(2 * MIB - 2000, 0, 4000, 1, "4 KB over a 2 MiB boundary");
    double seconds = time_messages(0, 0, 64 * MIB, 1, "first 64 MiB");
    note_in_rank_0("64M message: first", seconds * 1e3, "ms, ");
    seconds = time_messages(0, 0, 64 * MIB, 4, "64 MiB");
    note_in_rank_0("then", 64 * MIB / seconds / 1e9, "GB/s; ");
    const size_t stride = length / 200 / MIB * MIB;
    time_messages(0, stride, MIB, 200, "1 MiB from 200 places");
    seconds = time_messages(0, stride, MIB, 200, "1 MiB from 200 places");
    note_in_rank_0("1M messages from 200 places", seconds * 1e6, "us each; ");

    window = expose(buffer, length);
    if (pair.rank == 0) {
        time_gets(kind, length);
    }
    barrier();
    seconds = time_messages(0, 0, length, 1, "the whole buffer");
    note_in_rank_0("whole buffer", length / seconds / 1e9, "GB/s, ");
    seconds = time_messages(0, 0, length, 1, "the whole buffer");
    note_in_rank_0("again", length / seconds / 1e9, "GB/s");
    end_pair();
}

void plain_memory(void)
{
    exercise(PLAIN, 2000 * MIB);
}

void pool_memory(void)
{
    exercise(POOL, 2000 * MIB);
}

void shareable_pool_memory(void)
{
    exercise(SHAREABLE_POOL, 2000 * MIB);
}

void shareable_vmm_memory(void)
{
    exercise(SHAREABLE_VMM, 2000 * MIB);
}

void private_vmm_memory(void)
{
    exercise(PRIVATE_VMM, 2000 * MIB);
}

void host_vmm_memory(void)
{
    exercise(HOST_VMM, 256 * MIB);
}

void managed_memory(void)
{
    exercise(MANAGED, 256 * MIB);
}

/* One process gets from its own memory in another context, on a second GPU if there is one. Nobody
 * has enabled peer access, so a kernel may not touch that memory, though a copy may. */
void two_contexts(void)
{
    start_rank();
    allocate_buffers(PLAIN, 64 * MIB);
    int device = 0;
    window = expose(gpu_allocate_elsewhere(host_source, SPAN, &device), SPAN);
    note("from a second context on GPU %d:", device);
    for (enum operation get = GET_ONE; get <= GET_MANY; get++) {
        clear_target();
        const ucs_status_t status = run_operation(get);
        note(" %s '%s'", operation_names[get], ucs_status_string(status));
        judge(get, status);
    }
    gpu_synchronise();
    conclude();
}
