/* Two processes that share one GPU, joined by an endpoint each. Only UCP's public API is used, so
 * that one binary runs on any library that offers it. */
#pragma once

#include "verdict.h"

#include <ucp/api/ucp.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define MUST(call) require_ok(call, __func__, __LINE__)
/* Waits for a request, which must succeed. */
#define FINISH(request) MUST(wait_for(request))

struct pair {
    int rank;            /* 0 is the parent, and 1 its child. */
    bool handles_errors; /* Set it before start_pair(), for UCP_ERR_HANDLING_MODE_PEER. */
    bool is_threaded;    /* Likewise, for UCS_THREAD_MODE_MULTI. */
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
};

extern struct pair pair;

/* Starts the GPU and a worker, and connects that to the other rank or, if there is none, to itself.
 */
void start_rank(void);
/* Forks, and starts both ranks. */
void start_pair(void);
/* Concludes the case once both ranks are here. Nothing is torn down, since some cases leave the
 * library in no state for that. */
__attribute__((noreturn)) void end_pair(void);

/* Rank 0 kills rank 1, which does not end the case. */
void kill_peer(void);

/* Progresses until the other rank arrives too. */
void barrier(void);
/* The same, with no UCP call. */
void quiet_barrier(void);

/* In seconds. */
double now(void);
/* It sorts them. */
double median(double* values, size_t count);
void progress(void);
void progress_for(double seconds);

void* post_send(const void* data, size_t length, ucp_tag_t tag);
void* post_receive(void* data, size_t length, ucp_tag_t tag);
/* Rank `sender` sends its data, and the other receives into its own. */
void* post_message(int sender, void* data, size_t length, ucp_tag_t tag);
void* post_flush(void);
void* post_forced_close(void);

ucs_status_t status_of(void* request);
/* Frees the request. */
ucs_status_t wait_for(void* request);
void require_ok(ucs_status_t status, const char* function, int line);

/* Memory of this rank's that the other may put to and get from, and the key to the other's. */
struct window {
    ucp_mem_h memh;
    uint64_t remote;
    ucp_rkey_h rkey;
};

/* For a rank that is alone, the key is to its own memory. */
struct window expose(void* base, size_t length);
void hide(const struct window* window);
void* post_get(void* to, size_t length, const struct window* window, size_t offset);
void* post_put(const void* from, size_t length, const struct window* window);
