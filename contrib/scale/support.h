/* What the programs here share: many workers in a process, and paired measurements. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include "../yardstick/pair.h"

#include <sys/resource.h>

static inline ucp_context_h open_context(void)
{
    struct rlimit descriptors;
    REQUIRE(getrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);

    ucp_context_h context;
    ucp_params_t params = {.field_mask =
                               UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                           .features = UCP_FEATURE_TAG,
                           .mt_workers_shared = 1};
    OK(ucp_init(&params, NULL, &context));
    return context;
}

static inline ucp_worker_h open_worker(ucp_context_h context, ucs_thread_mode_t mode)
{
    ucp_worker_h worker;
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = mode};
    OK(ucp_worker_create(context, &params, &worker));
    return worker;
}

static inline ucp_ep_h open_endpoint(ucp_worker_h worker, const ucp_address_t* address)
{
    ucp_ep_h ep;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    OK(ucp_ep_create(worker, &params, &ep));
    return ep;
}

/* An endpoint between two workers of this process, which may be the same. */
static inline ucp_ep_h connect_within(ucp_worker_h from, ucp_worker_h to)
{
    ucp_address_t* address;
    size_t length;
    OK(ucp_worker_get_address(to, &address, &length));
    ucp_ep_h ep = open_endpoint(from, address);
    ucp_worker_release_address(to, address);
    return ep;
}

/* An endpoint to the worker that the other process names in the same call. */
static inline ucp_ep_h connect_across(pair_t* p, ucp_worker_h worker)
{
    ucp_address_t* mine;
    size_t length;
    OK(ucp_worker_get_address(worker, &mine, &length));
    ucp_address_t* theirs = pair_swap(p, mine, length);
    ucp_ep_h ep = open_endpoint(worker, theirs);
    ucp_worker_release_address(worker, mine);
    free(theirs);
    return ep;
}

static inline void await(ucp_worker_h worker, ucs_status_ptr_t request)
{
    pair_t p = {.worker = worker};
    OK(pair_wait(&p, request));
}

static inline void send_word(ucp_worker_h worker, ucp_ep_h ep, ucp_tag_t tag, uint64_t word)
{
    await(worker, ucp_tag_send_nbx(ep, &word, sizeof word, tag, &no_params));
}

static inline ucs_status_ptr_t post_receive(ucp_worker_h worker, uint64_t* word, ucp_tag_t tag,
                                            ucp_tag_t mask)
{
    return ucp_tag_recv_nbx(worker, word, sizeof *word, tag, mask, &no_params);
}

static inline uint64_t receive_word(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t mask)
{
    uint64_t word = 0;
    await(worker, post_receive(worker, &word, tag, mask));
    return word;
}

/* One message to a receive that is already posted. `ep` leads to `worker`. */
static inline void pass_word(ucp_worker_h worker, ucp_ep_h ep, ucp_tag_t tag, ucp_tag_t mask,
                             uint64_t word)
{
    uint64_t arrived = ~word;
    ucs_status_ptr_t request = post_receive(worker, &arrived, tag, mask);
    send_word(worker, ep, tag, word);
    await(worker, request);
    REQUIRE(arrived == word);
}

static inline int compare_doubles(const void* one, const void* other)
{
    double a = *(const double*)one;
    double b = *(const double*)other;
    return (a > b) - (a < b);
}

/* It sorts the values. */
static inline double quantile(double* values, int count, double fraction)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return values[(int)(fraction * count)];
}

/* The cost of moving a cache line can change from one millisecond to the next. So two cases take
 * short turns, and the figure is the median of the ratios of neighbouring turns. */
enum { TURNS = 101 };

typedef struct {
    double base[TURNS];
    double loaded[TURNS];
} turns_t;

/* Prints "RATIO BASE LOADED". */
static inline void report_turns(turns_t* turns)
{
    double ratios[TURNS];
    for (int i = 0; i < TURNS; i++) {
        ratios[i] = turns->loaded[i] / turns->base[i];
    }
    printf("%g %g %g\n", quantile(ratios, TURNS, 0.5), quantile(turns->base, TURNS, 0.5),
           quantile(turns->loaded, TURNS, 0.5));
}

static inline int is(const char* word, const char* wanted)
{
    return strcmp(word, wanted) == 0;
}

/* Taking down hundreds of workers is no part of any measurement. */
static inline void leave(void)
{
    fflush(stdout);
    _exit(0);
}

/* The child is killed when its parent ends. */
static inline void leave_together(const pair_t* p)
{
    while (p->rank == 1) {
        pause();
    }
    leave();
}

#endif
