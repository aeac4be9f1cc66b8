/* Another thread of rank 0 captures a graph in global mode, as PyTorch and vLLM do. */
#include "cases.h"
#include "operations.h"

#include <unistd.h>

static void end_capture(const char* when)
{
    const char* error = gpu_capture_end();
    note("%s: capture %s; ", when, error != NULL ? "BROKEN" : "ok");
    if (error != NULL) {
        complain("%s: %s", when, error);
    }
}

/* The main thread transfers during the capture. */
void capture_thread(void)
{
    static const enum operation operations[] = {GET_MANY, RECEIVE_ONE, RECEIVE_1M};
    start_with_window();
    for (size_t i = 0; i < COUNT(operations); i++) {
        warm_up(operations[i]);
    }
    for (size_t i = 0; i < COUNT(operations); i++) {
        clear_target();
        if (pair.rank == 0) {
            gpu_capture_begin();
        }
        barrier();
        const ucs_status_t status = run_operation(operations[i]);
        if (pair.rank == 0) {
            note("[%s] ", ucs_status_string(status));
            end_capture(operation_names[operations[i]]);
        }
        barrier();
        judge(operations[i], status);
    }
    end_pair();
}

static void capture_after_a_receive(void)
{
    warm_up(RECEIVE_1M);
    barrier();
    if (pair.rank == 0) {
        gpu_capture_begin();
        usleep(1700000);
        end_capture("in the 1.7 s after a finished receive");
    }
    quiet_barrier();
}

static void capture_during_the_peers_first_get(void)
{
    window = expose(buffer, 64 * MIB);
    barrier();
    if (pair.rank == 0) {
        gpu_capture_begin();
        quiet_barrier();
        usleep(200000);
        end_capture("while the peer first gets from it");
    } else {
        quiet_barrier();
        FINISH(post_get(buffer + 32 * MIB, MIB, &window, 0));
    }
    barrier();
}

static void capture_with_gets_under_way(void)
{
    warm_up(GET_MANY);
    clear_target();
    if (pair.rank == 0) {
        void* requests[BLOCKS];
        usleep(50000);
        /* The copies queue behind this, so they are still under way when the capture begins. */
        gpu_load_start(1, 30);
        const int count = post_operation(GET_MANY, requests);
        gpu_capture_begin();
        usleep(100000);
        end_capture("with gets posted before it");
        gpu_load_stop();
        const ucs_status_t status = wait_for_all(requests, count);
        note("those gets: %s", ucs_status_string(status));
        judge(GET_MANY, status);
    }
}

/* Rank 0 makes no UCP call during these captures, so only the library's threads can break them. */
void capture_quiet(void)
{
    start_pair();
    allocate_buffers(PLAIN, 64 * MIB);
    capture_after_a_receive();
    capture_during_the_peers_first_get();
    capture_with_gets_under_way();
    end_pair();
}
