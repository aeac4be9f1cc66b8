#include "ucp/core/wakeup.h"

#include "ucp/core/worker.h"

#include <poll.h>

namespace weft::ucp {

Wakeup::Wakeup(const ucp_worker_params_t& params)
    : applications_set_(value_or(params, UCP_WORKER_PARAM_FIELD_EVENT_FD, params.event_fd, -1))
{
    add(bell_.fd());
    const bool on_edge =
        (value_or(params, UCP_WORKER_PARAM_FIELD_EVENTS, params.events) & UCP_WAKEUP_EDGE) != 0;
    epoll_event event{
        on_edge ? EPOLLIN | EPOLLET : EPOLLIN,
        {.ptr = value_or(params, UCP_WORKER_PARAM_FIELD_USER_DATA, params.user_data)}};
    if (is_in_applications_set() &&
        epoll_ctl(applications_set_, EPOLL_CTL_ADD, fd(), &event) != 0) {
        throw_errno("add the worker to the epoll set given as event_fd");
    }
}

Wakeup::~Wakeup()
{
    if (is_in_applications_set()) {
        epoll_ctl(applications_set_, EPOLL_CTL_DEL, fd(), nullptr);
    }
}

void Wakeup::add(int fd) const
{
    if (fd >= 0) {
        events_.add(fd, EPOLLIN, 0);
    }
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int* fd)
{
    return guarded([&] {
        const Wakeup& wakeup = Worker::from(worker).wakeup();
        if (wakeup.is_in_applications_set()) {
            return UCS_ERR_UNSUPPORTED;
        }
        *fd = wakeup.fd();
        return UCS_OK;
    });
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    const Worker::Lock held(Worker::from(worker));
    return guarded([&] { return Worker::from(worker).arm(); });
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    const Status status = ucp_worker_arm(worker);
    if (status == UCS_OK) {
        wait_for(Worker::from(worker).wakeup().fd(), POLLIN, -1);
    }
    return status == UCS_ERR_BUSY ? UCS_OK : status;
}

/// No portable instruction waits for a store, and the call may return early, so this is a pause.
void ucp_worker_wait_mem(ucp_worker_h /*worker*/, void* /*address*/)
{
    Backoff().pause();
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    return guarded([&] { Worker::from(worker).wakeup().bell().ring(); });
}
