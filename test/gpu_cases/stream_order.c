/* Operations in the order of the application's stream. Neither rank progresses its worker. */
#include "cases.h"
#include "gpu.h"
#include "pair.h"

#include <weft/ext.h>

#include <pthread.h>
#include <unistd.h>

#pragma weak weft_enqueue

enum { LOOP_LENGTH = 50, LOOPS = 9, LAUNCHES = 1000 };

static char* outgoing;
static char* incoming;

static void start_ordered_pair(void)
{
    if (weft_enqueue == NULL) {
        stop(SKIPPED, "this library has no weft_enqueue");
    }
    pair.is_threaded = pair.handles_errors = true;
    start_pair();
    outgoing = gpu_allocate(PLAIN, MIB);
    incoming = gpu_allocate(PLAIN, MIB);
}

static void* enqueue(const weft_enqueued_op_t* ops, size_t count)
{
    const ucp_request_param_t none = {0};
    return weft_enqueue(pair.worker, ops, count, gpu_stream(), &none);
}

static void* enqueue_exchange(void)
{
    const weft_enqueued_op_t ops[] = {
        {.operation = WEFT_OP_RECEIVE, .ep = pair.ep, .buffer = incoming, .length = MIB},
        {.operation = WEFT_OP_SEND, .ep = pair.ep, .buffer = outgoing, .length = MIB}};
    return enqueue(ops, COUNT(ops));
}

static void* enqueue_access(weft_operation_t operation, char* own, const struct window* window)
{
    return enqueue(&(weft_enqueued_op_t){.operation = operation,
                                         .ep = pair.ep,
                                         .buffer = own,
                                         .length = MIB,
                                         .rkey = window->rkey,
                                         .remote = window->remote},
                   1);
}

static void expect_rounds(int expected)
{
    const int rounds = gpu_stream_rounds();
    EXPECT(rounds != -1, "rank %d: WRONG BYTES", pair.rank);
    EXPECT(rounds == expected, "rank %d: %d rounds of %d", pair.rank, rounds, expected);
}

/* Gives the microseconds a round for which the caller was kept, and until the GPU had finished. */
static void run_loop(bool is_enqueued, double* host, double* whole)
{
    void* requests[LOOP_LENGTH] = {NULL};
    quiet_barrier();
    const double begun = now();
    for (int i = 0; i < LOOP_LENGTH; i++) {
        gpu_stream_produce(outgoing, MIB);
        if (is_enqueued) {
            requests[i] = enqueue_exchange();
        } else {
            gpu_stream_wait();
            void* receive = post_receive(incoming, MIB, 0);
            FINISH(post_send(outgoing, MIB, 0));
            FINISH(receive);
        }
        gpu_stream_consume(incoming, MIB);
    }
    *host = (now() - begun) * 1e6 / LOOP_LENGTH;
    gpu_stream_wait();
    *whole = (now() - begun) * 1e6 / LOOP_LENGTH;
    for (int i = 0; i < LOOP_LENGTH; i++) {
        MUST(status_of(requests[i]));
        FINISH(requests[i]);
    }
}

/* Kernel, exchange of 1 MiB, kernel: with a wait for the stream before each send, and enqueued. */
void stream_loop(void)
{
    double host[2][LOOPS];
    double whole[2][LOOPS];
    start_ordered_pair();
    for (int i = 0; i < 2 * LOOPS; i++) {
        run_loop(i % 2 != 0, &host[i % 2][i / 2], &whole[i % 2][i / 2]);
    }
    expect_rounds(2 * LOOPS * LOOP_LENGTH);
    if (pair.rank == 0) {
        note("median us a round, synchronised / enqueued: caller %.1f/%.1f, whole %.1f/%.1f",
             median(host[0], LOOPS), median(host[1], LOOPS), median(whole[0], LOOPS),
             median(whole[1], LOOPS));
    }
    end_pair();
}

static void note_gets_beside_graph(const struct window* window)
{
    gpu_fill(incoming, 0, MIB, 0);
    const double begun = now();
    for (int i = 0; i < LAUNCHES; i++) {
        FINISH(post_get(incoming, MIB, window, 0));
    }
    note("; an ordinary get beside the graph %.1f us", (now() - begun) * 1e6 / LAUNCHES);
    EXPECT(gpu_holds(incoming, 0, MIB, LAUNCHES), "an ordinary get: WRONG BYTES");
}

/* Each launch puts new bytes, gets them back and compares them. */
void stream_graph(void)
{
    start_ordered_pair();
    const struct window window = expose(gpu_allocate(PLAIN, MIB), MIB);
    if (pair.rank == 0) {
        gpu_graph_begin();
        gpu_stream_produce(outgoing, MIB);
        void* put = enqueue_access(WEFT_OP_PUT, outgoing, &window);
        void* get = enqueue_access(WEFT_OP_GET, incoming, &window);
        gpu_stream_consume(incoming, MIB);
        gpu_graph_end();
        const double begun = now();
        for (int i = 0; i < LAUNCHES; i++) {
            gpu_graph_launch();
        }
        expect_rounds(LAUNCHES);
        note("%d launches of a put and a get of 1 MiB: %.1f us each", LAUNCHES,
             (now() - begun) * 1e6 / LAUNCHES);
        note_gets_beside_graph(&window);
        gpu_graph_destroy();
        FINISH(put);
        FINISH(get);
    }
    end_pair();
}

static void* pass_ordinary_message(void* data)
{
    usleep(20000);
    FINISH(post_message(0, data, 4 * KIB, 1));
    return NULL;
}

/* Behind a waiting stream, rank 0 makes calls that hold up the whole context until it goes on.
 * Another thread sends meanwhile, before the stream has come to its exchange. */
void stream_blocked(void)
{
    start_ordered_pair();
    char* spare = gpu_allocate(PLAIN, MIB);
    char* message = gpu_allocate(PLAIN, MIB);
    gpu_stream_produce(outgoing, MIB);
    gpu_stream_consume(outgoing, MIB);
    for (int round = 2; round <= 4; round++) {
        gpu_fill(message, 0, 4 * KIB, pair.rank == 0 ? round : 0);
        quiet_barrier();
        gpu_stream_delay(100);
        usleep(pair.rank == 1 ? 300000 : 0);
        gpu_stream_produce(outgoing, MIB);
        void* request = enqueue_exchange();
        gpu_stream_consume(incoming, MIB);
        pthread_t other;
        CHECK(pthread_create(&other, NULL, pass_ordinary_message, message) == 0);
        if (pair.rank == 0 && round == 3) {
            gpu_stream_new_kernel();
        } else if (pair.rank == 0 && round == 4) {
            gpu_free(spare);
        }
        pthread_join(other, NULL);
        expect_rounds(round);
        EXPECT(gpu_holds(message, 0, 4 * KIB, round), "the ordinary message: WRONG BYTES");
        FINISH(request);
    }
    if (pair.rank == 0) {
        note("exchanges ended behind a kernel's first launch and behind cudaFree");
    }
    end_pair();
}

void stream_killed(void)
{
    start_ordered_pair();
    const struct window window = expose(incoming, MIB);
    gpu_stream_produce(outgoing, MIB);
    void* first = enqueue_exchange();
    gpu_stream_wait();
    FINISH(first);
    quiet_barrier();
    while (pair.rank == 1) {
        pause();
    }
    void* exchange = enqueue_exchange();
    void* get = enqueue_access(WEFT_OP_GET, incoming, &window);
    gpu_stream_produce(outgoing, MIB);
    usleep(200000);
    CHECK(status_of(exchange) == UCS_INPROGRESS);
    const double killed = now();
    kill_peer();
    expect_rounds(2);
    CHECK(UCS_STATUS_IS_ERR(status_of(exchange)) && UCS_STATUS_IS_ERR(status_of(get)));
    note("the stream went on %.0f ms after the kill: %s", (now() - killed) * 1e3,
         ucs_status_string(status_of(exchange)));
}
