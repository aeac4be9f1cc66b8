// Notices that a peer's host has gone silent.
//
// The kernel's keepalive runs only on an idle socket, and TCP_USER_TIMEOUT also ends a connection
// whose peer is merely not reading. So the service thread looks at each socket instead. Whatever
// the peer's process does, its kernel answers every segment and probe; silence after those is
// death.
#pragma once

#include "ucs/containers/list.h"
#include "ucs/os/service.h"

namespace weft::uct::tcp {

class Keepalive : NonMovable {
public:
    /// Watches a socket, which must outlive it. A silent one is shut down, so its reader wakes.
    class Monitor : public Hook<Monitor>, NonMovable {
    public:
        Monitor(Keepalive& keepalive, int socket);
        ~Monitor();

        bool has_timed_out() const { return has_timed_out_; }

    private:
        friend Keepalive;

        void check();

        Keepalive& keepalive_;
        int socket_;
        bool was_owed_an_answer_ = false;
        std::atomic<bool> has_timed_out_ = false;
    };

    /// With time_inf it does nothing.
    Keepalive(Service& service, Clock::duration interval);

private:
    void check_all();

    Service& service_;
    Clock::duration interval_;
    List<Monitor> monitors_; ///< Guarded by the service's lock.
    Service::Timer timer_;
};

} // namespace weft::uct::tcp
