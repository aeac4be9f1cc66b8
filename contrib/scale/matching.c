/* matching posted|unexpected last|random MASKS DEPTH: the time of one message to self, with DEPTH
 * entries queued against 100. MASKS is 0 for exact tags. */
#include "queues.h"

/* In microseconds. The batches grow, so that the clock costs little and a slow match ends soon. */
static double time_of_match(queue_t* q)
{
    double start = now();
    int count = 0;
    for (int batch = 1; now() - start < 1e-3; batch += batch < 256 ? batch : 0) {
        queue_match(q, batch);
        count += batch;
    }
    return (now() - start) / count * 1e6;
}

int main(int argc, char** argv)
{
    int masks = argc == 5 ? (int)strtol(argv[3], NULL, 10) : 0;
    int depth = argc == 5 ? (int)strtol(argv[4], NULL, 10) : 0;
    if (depth < 1 || masks < 0 || masks > 32 ||
        !(is(argv[1], "posted") || is(argv[1], "unexpected")) ||
        !(is(argv[2], "last") || is(argv[2], "random"))) {
        fprintf(stderr, "usage: matching posted|unexpected last|random MASKS DEPTH, "
                        "with 0 to 32 masks\n");
        return 2;
    }
    ucp_context_h context = open_context();
    queue_t kind = {
        .is_posted = is(argv[1], "posted"), .masks = masks, .is_random = is(argv[2], "random")};
    queue_t shallow = queue_fill(context, kind, 100);
    queue_t deep = queue_fill(context, kind, depth);
    turns_t turns;
    for (int i = 0; i < TURNS; i++) {
        turns.base[i] = time_of_match(&shallow);
        turns.loaded[i] = time_of_match(&deep);
    }
    report_turns(&turns);
    leave();
}
