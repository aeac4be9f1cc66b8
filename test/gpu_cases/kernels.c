/* Transfers beside the application's kernels. One that has to wait for a kernel to end would
 * deadlock a program whose kernel waits for the transfer. */
#include "cases.h"
#include "operations.h"

#include <sys/param.h>

/* Returns the milliseconds that the operation takes while rank `loaded` fills every SM. */
static double time_under_load(enum operation operation, int loaded, int waves, double block_ms)
{
    const bool is_loaded = pair.rank == loaded && waves != 0;
    clear_target();
    barrier();
    if (is_loaded) {
        gpu_load_start(waves, block_ms);
    }
    barrier();
    const double begun = now();
    const ucs_status_t status = run_operation(operation);
    const double ms = (now() - begun) * 1e3;
    barrier();
    if (is_loaded) {
        gpu_load_stop();
    }
    judge(operation, status);
    return ms;
}

static double median_under_load(enum operation operation, int loaded, int waves, double block_ms)
{
    double times[7];
    for (size_t i = 0; i < COUNT(times); i++) {
        times[i] = time_under_load(operation, loaded, waves, block_ms);
        if (pair.rank == 0 && times[i] > 150) {
            complain("%s waited for the kernel to end", operation_names[operation]);
        }
    }
    return median(times, COUNT(times));
}

static void busy(int loaded)
{
    static const enum operation operations[] = {GET_ONE, GET_MANY, RECEIVE_1M, RECEIVE_MANY};
    start_with_window();
    if (pair.rank == 0) {
        note("median ms when idle / under 1 ms blocks / under 200 ms blocks:");
    }
    for (size_t i = 0; i < COUNT(operations); i++) {
        const char* name = operation_names[operations[i]];
        warm_up(operations[i]);
        const double idle = median_under_load(operations[i], loaded, 0, 0);
        const double short_blocks = median_under_load(operations[i], loaded, 200, 1);
        const double long_blocks = median_under_load(operations[i], loaded, 1, 200);
        if (pair.rank == 0) {
            note(" %s %.2f/%.2f/%.2f", name, idle, short_blocks, long_blocks);
        }
    }
    end_pair();
}

void busy_initiator(void)
{
    busy(0);
}

void busy_target(void)
{
    busy(1);
}

/* One warp spins until an operation is done, and each operation is the first of its kind. */
void spin_cold(void)
{
    static const enum operation operations[] = {RECEIVE_ONE, RECEIVE_1M, GET_ONE, GET_MANY};
    start_with_window();
    if (pair.rank == 0) {
        note("ms for the first of each beside an 800 ms one-warp kernel:");
    }
    for (size_t i = 0; i < COUNT(operations); i++) {
        const char* name = operation_names[operations[i]];
        clear_target();
        if (pair.rank == 0) {
            gpu_load_start(0, 800);
        }
        barrier();
        const double begun = now();
        const ucs_status_t status = run_operation(operations[i]);
        if (pair.rank == 0) {
            note(" %s %.1f", name, (now() - begun) * 1e3);
            if (!gpu_load_is_running()) {
                complain("DEADLOCK: the first %s waited for the kernel", name);
            }
            gpu_load_stop();
        }
        barrier();
        judge(operations[i], status);
    }
    end_pair();
}

static void receive_words_until_zero(void)
{
    uint64_t word = 0;
    do {
        FINISH(post_receive(&word, sizeof word, 3));
        EXPECT(word == 0 || word == PATTERN_WORD(SOURCE, 0), "8 bytes: WRONG BYTES");
    } while (word != 0);
}

static void launch_and_send_beside_a_kernel(void)
{
    double longest_launch = 0;
    double longest_send = 0;
    FINISH(post_send(buffer, 8, 3));
    gpu_load_start(0, 2600);
    for (const double begun = now(); now() - begun < 2.2; progress_for(0.02)) {
        const double before = now();
        gpu_tiny_kernel();
        const double launched = now();
        FINISH(post_send(buffer, 8, 3));
        const double sent = now();
        longest_launch = MAX(longest_launch, launched - before);
        longest_send = MAX(longest_send, sent - launched);
    }
    gpu_load_stop();
    const uint64_t zero = 0;
    FINISH(post_send(&zero, sizeof zero, 3));
    note(
        "beside a 2.6 s one-warp kernel: longest own launch+wait %.1f ms, longest 8 B send %.1f ms",
        longest_launch * 1e3, longest_send * 1e3);
    if (longest_launch > 0.3 || longest_send > 0.3) {
        complain("DEADLOCK: something waited for the kernel");
    }
}

/* An import falls idle while one warp spins. Closing it would wait for the device, and so would
 * rank 0's launches and its sends of 8 bytes. */
void spin_idle_close(void)
{
    start_pair();
    allocate_buffers(PLAIN, 64 * MIB);
    warm_up(RECEIVE_1M);
    if (pair.rank == 1) {
        receive_words_until_zero();
    } else {
        launch_and_send_beside_a_kernel();
    }
    end_pair();
}
