// A port on which a worker takes clients that know only its socket address.
#pragma once

#include "ucp/wireup/conn_manager.h"

namespace weft::ucp {

struct Listener : ucp_listener, Hook<Listener>, NonMovable {
    Listener(ConnManager& owner, const ucp_listener_params_t& params);
    ~Listener();

    /// Runs the application's handler.
    void report(ConnectionRequest& request);

    ConnManager& manager;
    const ucp_listener_accept_handler_t on_accept;
    const ucp_listener_conn_handler_t on_request;
    SocketAddress address; ///< As it was given, but with the port that was chosen.
    std::vector<Fd> sockets;
    /// At the same address, if the worker has a Bootstrap.
    std::unique_ptr<uct::Bootstrap::Listener> bootstrap_listener;
    std::list<uct::Acceptor> acceptors;
};

} // namespace weft::ucp
