/* Two processes joined by one UCP endpoint each: the set-up that every program here shares.
 * Only the public UCP API is used, so one binary runs on any library that offers it. */
#ifndef PAIR_H
#define PAIR_H

#define _GNU_SOURCE
#include <ucp/api/ucp.h>

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define REQUIRE(cond)                                                                              \
    do {                                                                                           \
        if (!(cond)) {                                                                             \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #cond);                     \
            _exit(1);                                                                              \
        }                                                                                          \
    } while (0)
#define OK(call) REQUIRE((call) == UCS_OK)

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define ALL_BITS ((ucp_tag_t)-1)

typedef struct {
    int rank;    /* 0 is the parent, which reports; 1 is the child */
    int control; /* a socket to the other process, for addresses and barriers */
    pid_t child;
    int peer_errors;      /* UCP_ERR_HANDLING_MODE_PEER */
    int multi_thread;     /* UCS_THREAD_MODE_MULTI */
    ucs_status_t failure; /* what the endpoint's error handler last reported */
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
} pair_t;

static const ucp_request_param_t no_params;

static inline double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

/* Of all this process's threads. */
static inline double processor_seconds(void)
{
    struct timespec t;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

/* Pins each side to a core of its own, out of the first two that the process may use. */
static inline void pair_pin(const pair_t* p)
{
    cpu_set_t allowed;
    cpu_set_t mine;
    REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    CPU_ZERO(&mine);
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && seen++ == p->rank) {
            CPU_SET(cpu, &mine);
            sched_setaffinity(0, sizeof mine, &mine);
            return;
        }
    }
}

static inline void pair_fork(pair_t* p)
{
    int fds[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0);
    fflush(stdout);
    p->child = fork();
    REQUIRE(p->child >= 0);
    p->rank = p->child == 0;
    p->control = fds[p->rank];
    close(fds[!p->rank]);
    if (p->rank == 1) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
}

/* Sends a blob and returns the other side's, which the caller frees. */
static inline void* pair_swap(pair_t* p, const void* blob, size_t length)
{
    size_t theirs;
    REQUIRE(write(p->control, &length, sizeof length) == sizeof length);
    REQUIRE(write(p->control, blob, length) == (ssize_t)length);
    REQUIRE(recv(p->control, &theirs, sizeof theirs, MSG_WAITALL) == sizeof theirs);
    void* received = malloc(theirs);
    REQUIRE(recv(p->control, received, theirs, MSG_WAITALL) == (ssize_t)theirs);
    return received;
}

/* Progresses the worker until the other side arrives too. */
static inline void pair_barrier(pair_t* p)
{
    char token = 0;
    REQUIRE(write(p->control, &token, 1) == 1);
    for (;;) {
        ssize_t got = recv(p->control, &token, 1, MSG_DONTWAIT);
        REQUIRE(got != 0);
        if (got == 1) {
            return;
        }
        for (int i = 0; i < 256; i++) {
            ucp_worker_progress(p->worker);
        }
    }
}

static inline ucs_status_t pair_wait(pair_t* p, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        ucp_worker_progress(p->worker);
    }
    ucp_request_free(request);
    return status;
}

static void pair_on_error(void* arg, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep;
    ((pair_t*)arg)->failure = status;
}

static inline void pair_open_worker(pair_t* p, uint64_t features)
{
    ucp_params_t context = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = p->multi_thread ? UCS_THREAD_MODE_MULTI
                                                                 : UCS_THREAD_MODE_SINGLE};
    OK(ucp_init(&context, NULL, &p->context));
    OK(ucp_worker_create(p->context, &worker, &p->worker));
}

static inline void pair_connect(pair_t* p, uint64_t features)
{
    ucp_address_t* mine;
    size_t length;
    pair_open_worker(p, features);
    OK(ucp_worker_get_address(p->worker, &mine, &length));
    ucp_ep_params_t ep = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                          .address = pair_swap(p, mine, length)};
    if (p->peer_errors) {
        ep.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        ep.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        ep.err_handler = (ucp_err_handler_t){pair_on_error, p};
    }
    OK(ucp_ep_create(p->worker, &ep, &p->ep));
    free((void*)ep.address);
    ucp_worker_release_address(p->worker, mine);
    OK(pair_wait(p, ucp_ep_flush_nbx(p->ep, &no_params)));
    pair_barrier(p);
}

static inline void pair_disconnect(pair_t* p)
{
    pair_barrier(p);
    pair_wait(p, ucp_ep_close_nbx(p->ep, &no_params));
    pair_barrier(p);
    ucp_worker_destroy(p->worker);
    ucp_cleanup(p->context);
}

/* Ends the child, and fails the parent unless the child ended well. */
static inline void pair_join(pair_t* p)
{
    int status;
    if (p->rank == 1) {
        exit(0);
    }
    REQUIRE(waitpid(p->child, &status, 0) == p->child && status == 0);
    close(p->control);
}

/* Memory of this side that the other side may put to and get from, and the other side's. */
typedef struct {
    ucp_mem_h memh;
    uint64_t remote;
    ucp_rkey_h rkey;
} window_t;

static inline window_t pair_expose(pair_t* p, void* base, size_t length)
{
    window_t w;
    void* packed;
    size_t packed_length;
    ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                              UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                .address = base,
                                .length = length};
    OK(ucp_mem_map(p->context, &map, &w.memh));
    OK(ucp_rkey_pack(p->context, w.memh, &packed, &packed_length));
    void* key = pair_swap(p, packed, packed_length);
    uint64_t* address = pair_swap(p, &base, sizeof base);
    w.remote = *address;
    OK(ucp_ep_rkey_unpack(p->ep, key, &w.rkey));
    ucp_rkey_buffer_release(packed);
    free(key);
    free(address);
    return w;
}

static inline void pair_hide(pair_t* p, window_t* w)
{
    pair_barrier(p);
    ucp_rkey_destroy(w->rkey);
    pair_barrier(p);
    OK(ucp_mem_unmap(p->context, w->memh));
}

#endif
