// Which endpoint a connection belongs to. The ConnManager makes the connections.
#pragma once

#include "ucp/core/endpoint.h"
#include "ucp/wireup/conn_manager.h"

namespace weft::ucp {

/// Only the worker's thread calls it.
class Wireup : NonMovable {
public:
    explicit Wireup(Worker& worker);

    /// Each returns an endpoint that may still be connecting.
    Endpoint& connect_to_worker(const uct::Address& address, bool is_its_own_peer);
    Endpoint& connect_to_listener(const SocketAddress& server, const SocketAddress& source,
                                  std::uint64_t client_id);
    Endpoint& accept_client(uct::ConnRequest request);

    /// ucp_ep_create can no longer claim it.
    void withdraw(const Endpoint& endpoint);
    /// Stops connecting it.
    void forget(Endpoint& endpoint);
    /// Its session has closed. Returns whether it can still be claimed, for its stream data.
    bool note_end(Endpoint& endpoint);

    /// Gives endpoints the links that are ready. No callback runs.
    unsigned collect();
    /// Also helps the handshakes along, and reports connection requests.
    unsigned progress();
    /// Waits a short while for an endpoint that is still connecting. No callback runs.
    void await(const Endpoint& endpoint);
    /// The same until its link takes a message. It waits less for a peer that is silent, and not at
    /// all for one that is the application's to accept, or when many are being called in a row.
    void await_link(Endpoint& endpoint);
    /// Has the worker run the endpoint's deferred work again in about a millisecond.
    void poll_again_soon(Endpoint& endpoint);

    bool is_connecting() const { return !connecting_.empty(); }

    ConnManager manager;

private:
    struct Connecting {
        Endpoint* endpoint;
        bool may_await_link;               ///< Its first small send may wait for the handshake.
        std::optional<Error> failure = {}; ///< While that waits to be reported: see give_up.
    };

    Endpoint& connect_to_self(const uct::Address& address, bool is_its_own_peer);
    void note_connecting(Endpoint& endpoint, bool may_await_link = true);
    bool is_dialling(const Endpoint& endpoint) const;
    template <class Condition>
    Endpoint* find_unclaimed(std::uint64_t peer, Condition condition) const;
    Endpoint* claim(std::uint64_t peer);
    void adopt(const uct::Intent& intent, uct::Connection connection);
    void deliver(ConnManager::Event& event);
    void give_up(const Connecting& failed);
    template <class Condition>
    void wait_while(Clock::duration patience, Condition condition);

    Worker& worker_;
    Service& service_;
    std::multimap<std::uint64_t, Endpoint*> unclaimed_; ///< By peer, oldest first.
    std::map<std::uint64_t, Connecting> connecting_;    ///< By local ID.
    unsigned waits_since_progress_ = 0;
    std::atomic<bool> is_poll_due_ = false;
    Service::Timer poll_timer_;
};

} // namespace weft::ucp
