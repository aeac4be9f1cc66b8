#include "pair.h"

#include "gpu.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

struct pair pair;

static const ucp_request_param_t no_params;
static int control = -1; /* A socket to the other rank, if there is one. */
static volatile pid_t child;

void gpu_failed(const char* call, const char* error)
{
    stop(FAILED, "rank %d: %.60s: %s", pair.rank, call, error);
}

void require_ok(ucs_status_t status, const char* function, int line)
{
    EXPECT(status == UCS_OK, "rank %d: %s, line %d: %s", pair.rank, function, line,
           ucs_status_string(status));
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int compare_doubles(const void* one, const void* other)
{
    return (*(const double*)one > *(const double*)other) -
           (*(const double*)one < *(const double*)other);
}

double median(double* values, size_t count)
{
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

/* It gives way when it is idle, since the library's threads may share the core. */
void progress(void)
{
    static _Thread_local unsigned idle;
    idle = ucp_worker_progress(pair.worker) != 0 ? 0 : idle + 1;
    if (idle % 64 == 63) {
        sched_yield();
    }
}

void progress_for(double seconds)
{
    for (const double end = now() + seconds; now() < end;) {
        progress();
    }
}

ucs_status_t status_of(void* request)
{
    return UCS_PTR_IS_PTR(request) ? ucp_request_check_status(request) : UCS_PTR_STATUS(request);
}

ucs_status_t wait_for(void* request)
{
    ucs_status_t status;
    while ((status = status_of(request)) == UCS_INPROGRESS) {
        progress();
    }
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
    return status;
}

void barrier(void)
{
    char token = 0;
    CHECK(write(control, &token, 1) == 1);
    ssize_t received;
    while ((received = recv(control, &token, 1, MSG_DONTWAIT)) < 0) {
        for (int i = 0; i < 256; i++) {
            progress();
        }
    }
    CHECK(received == 1);
}

void quiet_barrier(void)
{
    char token = 0;
    CHECK(write(control, &token, 1) == 1 && read(control, &token, 1) == 1);
}

/* Gives the other rank some bytes, and returns those that it gives, which the caller frees. */
static void* swap(const void* own, size_t length)
{
    if (control < 0) {
        return memcpy(malloc(length), own, length);
    }
    size_t other_length = 0;
    CHECK(write(control, &length, sizeof length) == sizeof length);
    CHECK(write(control, own, length) == (ssize_t)length);
    CHECK(recv(control, &other_length, sizeof length, MSG_WAITALL) == sizeof length);
    void* other = malloc(other_length);
    CHECK(recv(control, other, other_length, MSG_WAITALL) == (ssize_t)other_length);
    return other;
}

/* Rank 1's death ends the case at once, rather than at the alarm. */
static void on_child(int signal, siginfo_t* info, void* context)
{
    (void)signal;
    (void)context;
    if (info->si_pid == child && (info->si_code != CLD_EXITED || info->si_status != 0)) {
        stop(FAILED, "rank 1 ended with %s %d", info->si_code == CLD_EXITED ? "status" : "signal",
             info->si_status);
    }
}

static void fork_rank(void)
{
    const struct sigaction action = {.sa_sigaction = on_child,
                                     .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP};
    sigaction(SIGCHLD, &action, NULL);
    int sockets[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    child = fork();
    CHECK(child >= 0);
    pair.rank = child == 0;
    control = sockets[pair.rank];
    close(sockets[1 - pair.rank]);
    if (pair.rank == 1) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
}

static void ignore_failure(void* argument, ucp_ep_h ep, ucs_status_t status)
{
    (void)argument;
    (void)ep;
    (void)status;
}

static void connect_worker(void)
{
    ucp_address_t* own = NULL;
    size_t length = 0;
    MUST(ucp_worker_get_address(pair.worker, &own, &length));
    void* other = swap(own, length);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = other};
    if (pair.handles_errors) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler.cb = ignore_failure;
    }
    MUST(ucp_ep_create(pair.worker, &params, &pair.ep));
    free(other);
    ucp_worker_release_address(pair.worker, own);
    FINISH(post_flush());
}

void start_rank(void)
{
    const char* absence = gpu_start();
    if (absence != NULL) {
        stop(SKIPPED, "CUDA finds no GPU: %s", absence);
    }
    const ucp_params_t context = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                  .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    const ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = pair.is_threaded ? UCS_THREAD_MODE_MULTI
                                                                        : UCS_THREAD_MODE_SINGLE};
    MUST(ucp_init(&context, NULL, &pair.context));
    MUST(ucp_worker_create(pair.context, &worker, &pair.worker));
    connect_worker();
}

void start_pair(void)
{
    fork_rank();
    start_rank();
    barrier();
}

void end_pair(void)
{
    barrier();
    quiet_barrier();
    if (pair.rank == 1) {
        _exit(0);
    }
    conclude();
}

void kill_peer(void)
{
    const pid_t doomed = child;
    child = 0;
    CHECK(kill(doomed, SIGKILL) == 0);
}

void* post_send(const void* data, size_t length, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(pair.ep, data, length, tag, &no_params);
}

void* post_receive(void* data, size_t length, ucp_tag_t tag)
{
    return ucp_tag_recv_nbx(pair.worker, data, length, tag, UINT64_MAX, &no_params);
}

void* post_message(int sender, void* data, size_t length, ucp_tag_t tag)
{
    return pair.rank == sender ? post_send(data, length, tag) : post_receive(data, length, tag);
}

void* post_flush(void)
{
    return ucp_ep_flush_nbx(pair.ep, &no_params);
}

void* post_forced_close(void)
{
    const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};
    return ucp_ep_close_nbx(pair.ep, &force);
}

struct window expose(void* base, size_t length)
{
    struct window window;
    const ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                         .address = base,
                                         .length = length};
    void* own_key = NULL;
    size_t key_length = 0;
    MUST(ucp_mem_map(pair.context, &params, &window.memh));
    MUST(ucp_rkey_pack(pair.context, window.memh, &own_key, &key_length));
    void* key = swap(own_key, key_length);
    const uint64_t own_address = (uintptr_t)base;
    uint64_t* address = swap(&own_address, sizeof own_address);
    window.remote = *address;
    MUST(ucp_ep_rkey_unpack(pair.ep, key, &window.rkey));
    ucp_rkey_buffer_release(own_key);
    free(key);
    free(address);
    return window;
}

void hide(const struct window* window)
{
    barrier();
    ucp_rkey_destroy(window->rkey);
    barrier();
    MUST(ucp_mem_unmap(pair.context, window->memh));
}

void* post_get(void* to, size_t length, const struct window* window, size_t offset)
{
    return ucp_get_nbx(pair.ep, to, length, window->remote + offset, window->rkey, &no_params);
}

void* post_put(const void* from, size_t length, const struct window* window)
{
    return ucp_put_nbx(pair.ep, from, length, window->remote, window->rkey, &no_params);
}
