/* peers latency|wake|wake-tail COUNT: what COUNT connected, idle peers cost.
 * Each of two processes has a lone worker, a crowded one, and the workers that crowd the other's.
 */
#include "support.h"

enum { MAX_PEERS = 4096, PINGS = 2000, WAKES = 500 };

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
} end_t;

static pair_t pair;
static end_t lone;
static end_t crowded;
static end_t idle[MAX_PEERS];

static void ping_pong(const end_t* end, int count)
{
    for (uint64_t i = 0; i < (uint64_t)count; i++) {
        uint64_t word = ~i;
        ucs_status_ptr_t request = post_receive(end->worker, &word, 0, ALL_BITS);
        if (pair.rank == 0) {
            send_word(end->worker, end->ep, 0, i);
        }
        await(end->worker, request);
        if (pair.rank == 1) {
            send_word(end->worker, end->ep, 0, i);
        }
        REQUIRE(word == i);
    }
}

/* Connects to the other process, and shows that messages pass both ways. */
static end_t join(ucp_worker_h worker)
{
    end_t end = {worker, connect_across(&pair, worker)};
    ping_pong(&end, 4);
    return end;
}

static ucp_worker_h new_worker(void)
{
    return open_worker(pair.context, UCS_THREAD_MODE_SINGLE);
}

static void gather(int peers)
{
    lone = join(new_worker());
    crowded = join(new_worker());
    for (int host = 0; host < 2; host++) {
        for (int i = 0; i < peers; i++) {
            if (pair.rank == host) {
                join(crowded.worker);
            } else {
                idle[i] = join(new_worker());
            }
        }
    }
    for (double end = now() + 0.1; now() < end;) {
        ucp_worker_progress(crowded.worker);
    }
}

/* One way, in microseconds. */
static double latency_of(const end_t* end)
{
    ping_pong(end, PINGS / 20);
    double start = now();
    ping_pong(end, PINGS);
    return (now() - start) / (2 * PINGS) * 1e6;
}

static void compare_latencies(void)
{
    turns_t turns;
    for (int i = 0; i < TURNS; i++) {
        turns.base[i] = latency_of(&lone);
        turns.loaded[i] = latency_of(&crowded);
    }
    if (pair.rank == 0) {
        report_turns(&turns);
    }
}

static uint64_t nanoseconds(void)
{
    return (uint64_t)(now() * 1e9);
}

/* The peers take turns, a millisecond apart, to send the time. Both sides read the same clock. */
static void time_wakes(int peers, double fraction)
{
    double delays[WAKES];
    ping_pong(&lone, 1);
    for (int i = 0; i < WAKES; i++) {
        if (pair.rank == 0) {
            uint64_t sent = receive_word(crowded.worker, 1, ALL_BITS);
            delays[i] = (double)(nanoseconds() - sent) * 1e-3;
            continue;
        }
        for (double end = now() + 1e-3; now() < end;) {
        }
        const end_t* peer = &idle[i * 101 % peers];
        send_word(peer->worker, peer->ep, 1, nanoseconds());
    }
    if (pair.rank == 0) {
        printf("%g\n", quantile(delays, WAKES, fraction));
    }
}

int main(int argc, char** argv)
{
    int peers = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (peers < 1 || peers > MAX_PEERS ||
        !(is(argv[1], "latency") || is(argv[1], "wake") || is(argv[1], "wake-tail"))) {
        fprintf(stderr, "usage: peers latency|wake|wake-tail COUNT, of 1 to %d\n", MAX_PEERS);
        return 2;
    }
    pair_fork(&pair);
    pair.context = open_context();
    pair_pin(&pair);
    gather(peers);
    if (is(argv[1], "latency")) {
        compare_latencies();
    } else {
        time_wakes(peers, is(argv[1], "wake") ? 0.5 : 0.95);
    }
    leave_together(&pair);
}
