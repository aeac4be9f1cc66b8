#include "common.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { deadline_seconds = 60, max_address_length = 4096 };

void check(ucs_status_t status, const char* doing)
{
    if (status != UCS_OK) {
        fprintf(stderr, "failed while %s: %s\n", doing, ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

void progress(const struct process* self)
{
    if (ucp_worker_progress(self->worker) == 0)
        sched_yield();
}

void complete(const struct process* self, ucs_status_ptr_t result, const char* doing)
{
    /* The result is NULL if the operation is already done, or an error, or a request. */
    ucs_status_t status = UCS_PTR_STATUS(result);
    while (status == UCS_INPROGRESS) {
        progress(self);
        status = ucp_request_check_status(result);
    }
    if (UCS_PTR_IS_PTR(result))
        ucp_request_free(result);
    check(status, doing);
}

void tell(const struct process* self, const void* message, size_t length)
{
    ssize_t sent = send(self->side_channel, message, length, MSG_NOSIGNAL);
    require(sent == (ssize_t)length, "writing to the side channel");
}

void hear(const struct process* self, void* message, size_t capacity)
{
    /* Do not just block: what the other process is waiting for may need this worker. */
    ssize_t length;
    while ((length = recv(self->side_channel, message, capacity, MSG_DONTWAIT | MSG_TRUNC)) < 0 &&
           errno == EAGAIN)
        progress(self);
    require(length > 0 && (size_t)length <= capacity, "reading from the side channel");
}

void barrier(const struct process* self)
{
    char token = 0;
    tell(self, &token, sizeof(token));
    hear(self, &token, sizeof(token));
}

ucp_ep_h connect_to_peer(const struct process* self)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(self->worker, &own), "getting the worker's address");
    tell(self, own.address, own.address_length);
    ucp_worker_release_address(self->worker, own.address);

    char peer_address[max_address_length];
    hear(self, peer_address, sizeof(peer_address));

    const ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = (const ucp_address_t*)peer_address,
    };
    ucp_ep_h ep;
    check(ucp_ep_create(self->worker, &params, &ep), "creating an endpoint");
    return ep;
}

void disconnect(const struct process* self, ucp_ep_h ep)
{
    const ucp_request_param_t defaults = {0};
    complete(self, ucp_ep_close_nbx(ep, &defaults), "closing an endpoint");
}

/* The life of one process. A context does not survive fork(), so each makes its own. */
static void play(role_t* role, uint64_t features, int side_channel)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    const ucp_worker_params_t defaults = {0};
    struct process self = {.side_channel = side_channel};
    check(ucp_init(&params, NULL, &self.context), "creating a context");
    check(ucp_worker_create(self.context, &defaults, &self.worker), "creating a worker");

    role(&self);

    barrier(&self);
    ucp_worker_destroy(self.worker);
    ucp_cleanup(self.context);
}

static pid_t start(role_t* role, uint64_t features, int side_channel)
{
    pid_t child = fork();
    require(child >= 0, "starting a process");
    if (child == 0) {
        alarm(deadline_seconds);
        play(role, features, side_channel);
        exit(EXIT_SUCCESS);
    }
    return child;
}

/* Waits for whichever process ends next, and tells whether it succeeded. */
static int reap(pid_t* child)
{
    int status;
    *child = wait(&status);
    require(*child > 0, "waiting for a process");
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGTERM)
        psignal(WTERMSIG(status), "a process was killed");
    return status == 0;
}

int run_pair(uint64_t features, role_t* first, role_t* second)
{
    int sockets[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "creating the side channel");
    const pid_t one = start(first, features, sockets[0]);
    const pid_t other = start(second, features, sockets[1]);

    pid_t ended;
    const int succeeded = reap(&ended);
    if (!succeeded)
        kill(ended == one ? other : one, SIGTERM);
    return reap(&ended) && succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
