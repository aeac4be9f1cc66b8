/* bench CASE SIZE [cuda|beside-cuda] [mapped] [errors] [threads] [unpinned]: prints one figure and
 * its unit, and before that, if it is unpinned, how many cores the two sides kept busy.
 * beside-cuda keeps the buffers on the host, in a process that has started CUDA.
 * Buffers belong to the application, and every case checks the bytes that it moved. */
#include "buffer.h"

enum { WINDOW = 32, BLOCKS = 4096 };

static const double TIMED_SECONDS = 0.25;
static const uint64_t FEATURES = UCP_FEATURE_TAG | UCP_FEATURE_RMA;

typedef struct {
    pair_t pair;
    size_t size;  /* of one message */
    size_t slots; /* messages in flight, each with its own part of the buffer */
    char* data;
    window_t window;
    double cores;                          /* that both sides kept busy in the last timing */
    size_t source[BLOCKS], target[BLOCKS]; /* offsets of one-sided blocks */
} run_t;

typedef void step_t(run_t*);

static void wait_all(run_t* r, void** requests, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        OK(pair_wait(&r->pair, requests[i]));
    }
}

static void* post_send(run_t* r, void* data, size_t size, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(r->pair.ep, data, size, tag, &no_params);
}

static void* post_recv(run_t* r, void* data, size_t size, ucp_tag_t tag, ucp_tag_t mask)
{
    return ucp_tag_recv_nbx(r->pair.worker, data, size, tag, mask, &no_params);
}

static void acknowledge(run_t* r)
{
    OK(pair_wait(&r->pair,
                 r->pair.rank ? post_send(r, NULL, 0, 0) : post_recv(r, NULL, 0, 0, ALL_BITS)));
}

static void ping_pong(run_t* r)
{
    for (int turn = 0; turn < 2; turn++) {
        OK(pair_wait(&r->pair, turn == r->pair.rank ? post_send(r, r->data, r->size, 1)
                                                    : post_recv(r, r->data, r->size, 1, ALL_BITS)));
    }
}

static void stream(run_t* r)
{
    void* requests[WINDOW * 8];
    for (size_t i = 0; i < r->slots; i++) {
        char* slot = r->data + i * r->size;
        requests[i] = r->pair.rank ? post_recv(r, slot, r->size, 1, ALL_BITS)
                                   : post_send(r, slot, r->size, 1);
    }
    wait_all(r, requests, r->slots);
    acknowledge(r);
}

/* MPI_ANY_SOURCE's pattern: receives that ignore some tag bits, matched newest first. */
static void wildcards(run_t* r)
{
    static void* requests[BLOCKS];
    const ucp_tag_t source_bits = 0xffffff00;
    for (size_t i = 0; r->pair.rank == 1 && i < r->slots; i++) {
        requests[i] = post_recv(r, r->data + i * r->size, r->size, (i + 1) << 32, ~source_bits);
    }
    acknowledge(r);
    for (size_t i = r->slots; r->pair.rank == 0 && i-- > 0;) {
        requests[i] = post_send(r, r->data + i * r->size, r->size, (i + 1) << 32 | 0x700);
    }
    wait_all(r, requests, r->slots);
}

/* Like a paged cache's blocks: no two are adjacent, and each side has an order of its own. */
static size_t scatter(run_t* r)
{
    size_t pitch = r->slots == BLOCKS ? 2 * r->size : r->size;
    for (size_t i = 0; i < r->slots; i++) {
        r->source[i] = i * 2654435761u % r->slots * pitch;
        r->target[i] = (i + 7) * 2246822519u % r->slots * pitch;
    }
    return r->slots * pitch;
}

static int blocks_arrived(run_t* r, size_t length)
{
    char* sent = malloc(length);
    char* expected = malloc(length);
    write_pattern(sent, length, 2);
    write_pattern(expected, length, 3);
    for (size_t i = 0; i < r->slots; i++) {
        memcpy(expected + r->target[i], sent + r->source[i], r->size);
    }
    int same = buffer_equals(r->data, expected, length);
    free(sent);
    free(expected);
    return same;
}

static void one_sided(run_t* r, int put)
{
    ucp_request_param_t local = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = r->window.memh};
    for (size_t i = 0; i < r->slots; i++) {
        char* mine = r->data + (put ? r->source : r->target)[i];
        uint64_t theirs = r->window.remote + (put ? r->target : r->source)[i];
        void* request =
            put ? ucp_put_nbx(r->pair.ep, mine, r->size, theirs, r->window.rkey, &local)
                : ucp_get_nbx(r->pair.ep, mine, r->size, theirs, r->window.rkey, &local);
        REQUIRE(!UCS_PTR_IS_ERR(request));
        if (request != NULL) {
            ucp_request_free(request);
        }
    }
    OK(pair_wait(&r->pair, ucp_ep_flush_nbx(r->pair.ep, &no_params)));
}

static void put(run_t* r)
{
    if (r->pair.rank == 0) {
        one_sided(r, 1);
    }
}

static void get(run_t* r)
{
    if (r->pair.rank == 1) {
        one_sided(r, 0);
    }
}

/* The longer of the two sides' times: a passive side may do its share before it leaves the barrier.
 */
static double time_steps(run_t* r, step_t* step, long count)
{
    pair_barrier(&r->pair);
    double start = now();
    double used = processor_seconds();
    for (long i = 0; i < count; i++) {
        step(r);
    }
    pair_barrier(&r->pair);
    double mine[2] = {now() - start, processor_seconds() - used};
    double* theirs = pair_swap(&r->pair, mine, sizeof mine);
    double seconds = theirs[0] > mine[0] ? theirs[0] : mine[0];
    r->cores = (mine[1] + theirs[1]) / seconds;
    free(theirs);
    return seconds;
}

/* Data flows from rank 0 to rank 1 in every case. */
static double seconds_per_step(run_t* r, step_t* step)
{
    int is_one_sided = step == put || step == get;
    size_t length = is_one_sided ? scatter(r) : r->size * r->slots;
    r->data = buffer_new(length);
    buffer_fill(r->data, length, r->pair.rank);
    if (is_one_sided) {
        r->window = pair_expose(&r->pair, r->data, length);
    }

    long count = 1;
    double seconds = 0;
    time_steps(r, step, 2);
    while ((seconds = time_steps(r, step, count)) < TIMED_SECONDS / 8) {
        count *= 2;
    }
    count = count * TIMED_SECONDS / seconds + 1;
    buffer_fill(r->data, length, 2 + r->pair.rank);
    seconds = time_steps(r, step, count);
    REQUIRE(is_one_sided && r->pair.rank == 1 ? blocks_arrived(r, length)
                                              : buffer_holds(r->data, length, 2));

    if (is_one_sided) {
        pair_hide(&r->pair, &r->window);
    }
    buffer_free(r->data);
    return seconds / count;
}

static size_t slots_for(size_t size)
{
    size_t within_budget = 64 * MIB / size ? 64 * MIB / size : 1;
    return size <= 256 ? WINDOW * 8 : within_budget < WINDOW ? within_budget : WINDOW;
}

static double measure(run_t* r, const char* name, const char** unit)
{
    static const struct {
        const char* name;
        step_t* step;
        size_t slots; /* 0: by size */
    } cases[] = {{"latency", ping_pong, 1},
                 {"rate", stream, 0},
                 {"bandwidth", stream, 0},
                 {"put", put, 0},
                 {"get", get, 0},
                 {"put-blocks", put, BLOCKS},
                 {"get-blocks", get, BLOCKS},
                 {"wildcards", wildcards, BLOCKS}};

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(name, cases[i].name) != 0) {
            continue;
        }
        r->slots = cases[i].slots ? cases[i].slots : slots_for(r->size);
        double each = seconds_per_step(r, cases[i].step) / r->slots;
        if (cases[i].step == ping_pong) {
            *unit = "us";
            return each / 2 * 1e6;
        }
        int counts_messages = !strcmp(name, "rate") || cases[i].step == wildcards;
        *unit = counts_messages ? "Mmsg/s" : "GB/s";
        return counts_messages ? 1e-6 / each : r->size / each * 1e-9;
    }
    fprintf(stderr, "no case named %s\n", name);
    _exit(2);
}

int main(int argc, char** argv)
{
    run_t r = {0};
    REQUIRE(argc >= 3);
    r.size = strtoull(argv[2], NULL, 0);
    pair_fork(&r.pair);
    int is_unpinned = !strcmp(argv[argc - 1], "unpinned");
    if (!is_unpinned) {
        pair_pin(&r.pair);
    }
    for (int i = 3; i < argc; i++) {
        r.pair.peer_errors |= !strcmp(argv[i], "errors");
        r.pair.multi_thread |= !strcmp(argv[i], "threads");
        on_own_mapping |= !strcmp(argv[i], "mapped");
        on_cuda |= !strcmp(argv[i], "cuda");
        if (!strcmp(argv[i], "cuda") || !strcmp(argv[i], "beside-cuda")) {
            start_cuda();
        }
    }

    free(pair_swap(&r.pair, "", 1));
    double start = now();
    pair_connect(&r.pair, FEATURES);
    OK(pair_wait(&r.pair,
                 r.pair.rank ? post_recv(&r, NULL, 0, 1, ALL_BITS) : post_send(&r, NULL, 0, 1)));
    acknowledge(&r);
    const char* unit = "ms";
    double figure = (now() - start) * 1e3;
    if (strcmp(argv[1], "startup") != 0) {
        figure = measure(&r, argv[1], &unit);
    }
    pair_disconnect(&r.pair);
    pair_join(&r.pair);
    if (is_unpinned) {
        printf("%.3g cores\n", r.cores);
    }
    printf("%.4g %s\n", figure, unit);
    return 0;
}
