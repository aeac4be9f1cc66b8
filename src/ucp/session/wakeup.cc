#include "ucp/session/wakeup.h"

namespace weft::ucp {

Wakeup::Wakeup(const ucp_worker_params_t& params)
    : applications_set_(value_or(params, UCP_WORKER_PARAM_FIELD_EVENT_FD, params.event_fd, -1))
{
    add(event_.fd());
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

} // namespace weft::ucp
