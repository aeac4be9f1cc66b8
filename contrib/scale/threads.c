/* threads own|shared|apart: the rate of messages to self, in millions a second, alone and beside a
 * companion on another core. That is a thread that sends on a worker of its own, a thread that only
 * polls the same worker, or a process that sends, which shows what the two cores can do at all. */
#include "support.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { BATCH = 64 };

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
} loop_t;

static ucp_context_h context;
static int is_shared;
static loop_t first;
static struct {
    pthread_barrier_t barrier;
    atomic_int is_started;
    atomic_int is_over;
    double companions_rate;
} * turn;

static loop_t open_loop(int core)
{
    pair_pin(&(pair_t){.rank = core});
    ucp_worker_h worker =
        open_worker(context, is_shared ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE);
    return (loop_t){worker, connect_within(worker, worker)};
}

static double rate_of(const loop_t* loop)
{
    double start = now();
    double count = 0;
    do {
        for (int i = 0; i < BATCH; i++) {
            pass_word(loop->worker, loop->ep, 0, ALL_BITS, i);
        }
        count += BATCH;
    } while (now() - start < 4e-3);
    return count / (now() - start) * 1e-6;
}

/* It sleeps while the first thread is measured alone. */
static void* accompany(void* unused)
{
    loop_t own = open_loop(1);
    pthread_barrier_wait(&turn->barrier);
    for (int i = 0; i < TURNS; i++) {
        pthread_barrier_wait(&turn->barrier);
        turn->is_started = 1;
        double rate = is_shared ? 0 : rate_of(&own);
        while (!turn->is_over) {
            ucp_worker_progress(is_shared ? first.worker : own.worker);
        }
        turn->companions_rate = rate;
        pthread_barrier_wait(&turn->barrier);
    }
    return unused;
}

static double rate_in_company(void)
{
    turn->is_started = 0;
    turn->is_over = 0;
    pthread_barrier_wait(&turn->barrier);
    while (!turn->is_started) {
    }
    double rate = rate_of(&first);
    turn->is_over = 1;
    pthread_barrier_wait(&turn->barrier);
    return rate + turn->companions_rate;
}

static void share_turn(void)
{
    pthread_barrierattr_t how;
    turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(turn != MAP_FAILED && pthread_barrierattr_init(&how) == 0);
    REQUIRE(pthread_barrierattr_setpshared(&how, PTHREAD_PROCESS_SHARED) == 0);
    REQUIRE(pthread_barrier_init(&turn->barrier, &how, 2) == 0);
}

static void* compare_rates(void* unused)
{
    first = open_loop(0);
    pthread_barrier_wait(&turn->barrier);
    turns_t turns;
    for (int i = 0; i < TURNS; i++) {
        turns.base[i] = rate_of(&first);
        turns.loaded[i] = rate_in_company();
    }
    report_turns(&turns);
    return unused;
}

int main(int argc, char** argv)
{
    if (argc != 2 || !(is(argv[1], "own") || is(argv[1], "shared") || is(argv[1], "apart"))) {
        fprintf(stderr, "usage: threads own|shared|apart\n");
        return 2;
    }
    is_shared = is(argv[1], "shared");
    int is_apart = is(argv[1], "apart");
    pair_t pair = {0};
    share_turn();
    if (is_apart) {
        pair_fork(&pair);
    }
    context = open_context();
    /* Neither is the main thread, whose stack a library may know to be host memory without asking.
     */
    pthread_t threads[2];
    REQUIRE(pthread_create(&threads[0], NULL, pair.rank == 0 ? compare_rates : accompany, NULL) ==
            0);
    REQUIRE(is_apart || pthread_create(&threads[1], NULL, accompany, NULL) == 0);
    REQUIRE(pthread_join(threads[0], NULL) == 0);
    leave_together(&pair);
}
