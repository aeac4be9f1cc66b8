/* What the examples share: two processes that can talk, and the steps that every program takes. */
#ifndef WEFT_EXAMPLES_COMMON_H
#define WEFT_EXAMPLES_COMMON_H

#include <ucp/api/ucp.h>

#include <stdio.h>
#include <stdlib.h>

/** One of the two processes. */
struct process {
    ucp_context_h context;
    ucp_worker_h worker;
    /** A socket to the other one. It stands for whatever carries addresses and keys in a real job.
     */
    int side_channel;
};

typedef void role_t(const struct process* self);

/** Runs each role in a process of its own, with a worker. Returns the exit status for main(). */
int run_pair(uint64_t features, role_t* first, role_t* second);

/** End the process, saying what it was @p doing, unless all is well. */
void check(ucs_status_t status, const char* doing);
static inline void require(int condition, const char* doing)
{
    if (!condition) {
        fprintf(stderr, "failed while %s\n", doing);
        exit(EXIT_FAILURE);
    }
}

/** Carries the worker's operations on, and lets the other process run if there was nothing to do.
 */
void progress(const struct process* self);

/** Sees the @p result of a *_nbx call through to its end, and checks that it succeeded. */
void complete(const struct process* self, ucs_status_ptr_t result, const char* doing);

/** Pass one message over the side channel. hear() makes progress until it is there. */
void tell(const struct process* self, const void* message, size_t length);
void hear(const struct process* self, void* message, size_t capacity);

/** Returns once both processes have called it. */
void barrier(const struct process* self);

/** Swaps worker addresses with the other process, and makes an endpoint to it. */
ucp_ep_h connect_to_peer(const struct process* self);

/** Closes an endpoint once its sends are complete. */
void disconnect(const struct process* self, ucp_ep_h ep);

#endif
