// The descriptor on which a worker's owner sleeps.
#pragma once

#include "ucp/core/boundary.h"
#include "ucs/base/pinned.h"
#include "ucs/sys/events.h"

namespace weft::ucp {

class Wakeup : Pinned {
public:
    /// Joins the application's own epoll set, if the parameters name one.
    explicit Wakeup(const ucp_worker_params_t& params);
    ~Wakeup();

    /// A transport's descriptor, or -1.
    void add(int fd) const;

    const Bell& bell() const { return bell_; }
    int fd() const { return events_.fd(); }
    bool is_in_applications_set() const { return applications_set_ >= 0; }

private:
    Bell bell_;
    Epoll events_;
    int applications_set_;
};

} // namespace weft::ucp
