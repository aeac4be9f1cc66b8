/* A worker with a long queue of receives or of unexpected messages, and matches against it. */
#ifndef QUEUES_H
#define QUEUES_H

#include "support.h"

#include <sys/mman.h>

enum { LAST_TAGS = 64 };

typedef struct {
    int is_posted; /* receives wait, and not messages */
    int masks;     /* how many take turns, none of them exact; 0 for exact tags */
    int is_random; /* any entry is matched and replaced, and not only one behind them all */
    int depth;
    ucp_worker_h worker;
    ucp_ep_h ep;
    uint64_t matches;
    uint64_t* words;
    ucs_status_ptr_t* receives;
} queue_t;

/* An entry's number is the upper half of its tag, which every mask covers. */
static inline ucp_tag_t tag_of(uint64_t entry)
{
    return entry << 32 | 0x5a5a5a5a;
}

static inline ucp_tag_t mask_of(const queue_t* q, uint64_t turn)
{
    return q->masks == 0 ? ALL_BITS : ALL_BITS << (1 + turn % q->masks);
}

static inline void queue_add(queue_t* q, uint64_t entry)
{
    if (q->is_posted) {
        q->words[entry] = ~entry;
        q->receives[entry] =
            post_receive(q->worker, &q->words[entry], tag_of(entry), mask_of(q, entry));
    } else {
        send_word(q->worker, q->ep, tag_of(entry), entry);
        ucp_worker_progress(q->worker);
    }
}

static inline void queue_take(queue_t* q, uint64_t entry)
{
    if (q->is_posted) {
        send_word(q->worker, q->ep, tag_of(entry), entry);
        await(q->worker, q->receives[entry]);
        REQUIRE(q->words[entry] == entry);
    } else {
        REQUIRE(receive_word(q->worker, tag_of(entry), mask_of(q, q->matches)) == entry);
    }
}

/* The queue is as long afterwards as before. Its last entry takes many tags in turn, so that the
 * luck of one in a hash table decides nothing. */
static inline void queue_match(queue_t* q, int count)
{
    for (int i = 0; i < count; i++, q->matches++) {
        uint64_t any = (q->matches * 0x9e3779b97f4a7c15 >> 32) % q->depth;
        queue_take(q, q->is_random ? any : q->depth + q->matches % LAST_TAGS);
        queue_add(q, q->is_random ? any : q->depth + (q->matches + 1) % LAST_TAGS);
    }
}

static inline queue_t queue_fill(ucp_context_h context, queue_t q, int depth)
{
    q.depth = depth;
    q.worker = open_worker(context, UCS_THREAD_MODE_SINGLE);
    q.ep = connect_within(q.worker, q.worker);
    /* Not calloc, which would give a short queue another kind of memory than a long one. */
    q.words = mmap(NULL, (depth + LAST_TAGS) * sizeof *q.words, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    q.receives = calloc(depth + LAST_TAGS, sizeof *q.receives);
    REQUIRE(q.words != MAP_FAILED && q.receives != NULL);
    for (int entry = 0; entry <= depth; entry++) {
        queue_add(&q, entry);
    }
    queue_match(&q, LAST_TAGS);
    return q;
}

#endif
