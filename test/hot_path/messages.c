/* Passes 8-byte messages in several circumstances. For each, it calls measured() once, and prints
 * a name and how many messages that was. */
#include "../../contrib/scale/queues.h"

#include <sys/syscall.h>

enum { MESSAGES = 2000, IDLE_PEERS = 256 };

/* What Weft does at each tick would count for more on a slower machine, so the counting thread
 * stops its clocks. */
static _Thread_local const struct timespec* stopped_at;

int clock_gettime(clockid_t clock, struct timespec* now)
{
    if (stopped_at == NULL) {
        return (int)syscall(SYS_clock_gettime, clock, now);
    }
    *now = *stopped_at;
    return 0;
}

typedef struct {
    ucp_worker_h sender;
    ucp_worker_h receiver;
    ucp_ep_h ep;
} route_t;

/* Everything that one message takes: a receive, a send, a progress call and freeing the request. */
static void pass_messages(void* argument)
{
    const route_t* route = argument;
    for (int i = 0; i < MESSAGES; i++) {
        pass_word(route->receiver, route->ep, 0, ALL_BITS, i);
    }
}

static void match_messages(void* queue)
{
    queue_match(queue, MESSAGES);
}

/* Callgrind counts only within it. */
__attribute__((noinline)) void measured(void (*body)(void*), void* argument)
{
    body(argument);
    __asm__ volatile(""); /* The call must not become a jump. */
}

/* The count takes in exactly one tick. */
static void count(const char* name, void (*body)(void*), void* argument)
{
    void (*volatile call)(void (*)(void*), void*) = measured; /* Nor may a copy be called. */
    struct timespec now;
    REQUIRE(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    stopped_at = &now;
    body(argument);
    now.tv_nsec++;
    call(body, argument);
    stopped_at = NULL;
    printf("%s %d\n", name, MESSAGES);
}

static ucp_ep_h establish(const route_t* route)
{
    ucp_ep_h ep = connect_within(route->sender, route->receiver);
    await(route->sender, ucp_ep_flush_nbx(ep, &no_params));
    pass_word(route->receiver, ep, 0, ALL_BITS, 1);
    return ep;
}

static void count_over_shared_memory(ucp_context_h context)
{
    route_t route = {open_worker(context, UCS_THREAD_MODE_SINGLE),
                     open_worker(context, UCS_THREAD_MODE_SINGLE), NULL};
    route.ep = establish(&route);
    count("message", pass_messages, &route);
    for (int i = 0; i < IDLE_PEERS; i++) {
        establish(&route);
    }
    for (int tick = 0; tick < 4; tick++) {
        usleep(10000);
        ucp_worker_progress(route.receiver);
    }
    count("crowded", pass_messages, &route);
}

static void count_matches(ucp_context_h context, const char* what, queue_t kind)
{
    char name[64];
    for (int depth = 100; depth <= 10000; depth *= 100) {
        queue_t queue = queue_fill(context, kind, depth);
        snprintf(name, sizeof name, "%s-%d", what, depth);
        count(name, match_messages, &queue);
    }
}

int main(void)
{
    ucp_context_h context = open_context();
    count_over_shared_memory(context);
    count_matches(context, "posted-exact", (queue_t){.is_posted = 1, .is_random = 1});
    count_matches(context, "posted-masked", (queue_t){.is_posted = 1, .is_random = 1, .masks = 4});
    count_matches(context, "unexpected-exact", (queue_t){.is_random = 1});
    count_matches(context, "unexpected-masked", (queue_t){.is_random = 1, .masks = 8});
    leave();
}
