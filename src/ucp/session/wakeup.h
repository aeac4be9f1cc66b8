// The descriptor on which a worker's owner sleeps.
#pragma once

#include "ucp/base/boundary.h"
#include "ucs/base/non_movable.h"
#include "ucs/os/events.h"

namespace weft::ucp {

class Wakeup : NonMovable {
public:
    /// Joins the application's own epoll set, if the parameters name one.
    explicit Wakeup(const ucp_worker_params_t& params);
    ~Wakeup();

    void add(int fd) const { epoll_.add(fd, EPOLLIN, 0); }

    const EventFd& event() const { return event_; }
    int fd() const { return epoll_.fd(); }
    bool is_in_applications_set() const { return applications_set_ >= 0; }

private:
    EventFd event_;
    Epoll epoll_;
    int applications_set_;
};

} // namespace weft::ucp
