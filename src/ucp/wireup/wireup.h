// How endpoints get their links.
//
// The n-th endpoints that two workers create to each other share one connection. So the calls to
// one peer are made one at a time, and a call from that peer serves whichever endpoint here is
// next in line. If both call at once, the worker with the lower uid decides: it answers "crossed",
// and its own call stands. The other withholds its answer until it has heard that.
#pragma once

#include "ucp/core/endpoint.h"
#include "uct/cm/dial.h"
#include "uct/cm/transport_listener.h"

#include <deque>
#include <list>
#include <map>

namespace weft::ucp {

struct Listener;

/// A client that waits for the application's decision.
struct ConnectionRequest : ucp_conn_request, Hook<ConnectionRequest> {
    uct::ConnRequest request;
    Listener* listener; ///< Valid until the request is reported.
    Service& service;   ///< The listener's, whose lock guards the hook.

    /// Ends the request's life, on any worker's thread.
    uct::ConnRequest take();
};

/// Handshakes run under the service's lock, on whichever thread gets there. Their results wait as
/// news until the worker's thread collects them. Only that thread calls the functions here, except
/// for add_request.
class Wireup : NonMovable {
public:
    enum Purpose : std::uint64_t {
        pairing,
        loopback, ///< A worker calls itself. The ticket is the face of the far end, if any.
        client,   ///< To a listener. The ticket names the client's endpoint.
        call_back ///< A server moves its client to a better transport, quoting the ticket.
    };

    /// The optional parts of the protocol that this build has, a bit for each.
    static constexpr std::uint64_t own_features = 0;

    explicit Wireup(Worker& worker);
    ~Wireup();

    /// Each returns an endpoint that may still be connecting.
    Endpoint& connect_to_worker(const uct::Address& address, bool is_its_own_peer);
    Endpoint& connect_to_listener(const SocketAddress& server, const SocketAddress& source,
                                  std::uint64_t client_id);
    Endpoint& accept_client(uct::ConnRequest request);

    /// Under the service's lock.
    void add_request(Listener& listener, uct::ConnRequest request);
    /// Rejects the requests that have not been reported.
    void forget(const Listener& listener);
    /// Stops offering it to ucp_ep_create.
    void withdraw(const Endpoint& endpoint);
    /// Stops connecting it.
    void forget(Endpoint& endpoint);
    /// Its failure is settled. Returns whether it is still offered, for its stream data.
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
    /// Has the worker look after it in about a millisecond.
    void look_again_soon(const Endpoint& endpoint);
    /// Refuses new calls.
    void shut_down();

    bool is_connecting() const { return !connecting_.empty(); }
    bool has_news() const { return has_news_ || is_time_to_look_; }

    std::deque<std::uint64_t> departed; ///< Failed reply endpoints by id, oldest first.
    Secret listener_secret;             ///< For the listeners and clients that are made next.

private:
    struct News {
        std::uint64_t endpoint; ///< 0 if none asked for it.
        uct::Intent intent;
        uct::Dial::Outcome outcome;
    };

    /// A client that is kept waiting while it is called back.
    struct Client {
        uct::ConnRequest request;
        uct::Connector* fallback; ///< To use its own socket with, or null.
    };

    /// An endpoint that has no link yet.
    struct Caller {
        std::uint64_t endpoint;
        uct::Dial::Call call;
        std::unique_ptr<uct::Dial> dial;
        std::optional<Client> client;
        std::list<News> news; ///< Made beforehand, so that no shortage can keep it from being told.
    };

    struct Withheld {
        uct::ConnRequest request;
        uct::Connector* connector;
    };

    /// The endpoints that wait for one peer. Only the first is dialling.
    struct Line {
        std::list<Caller> callers;
        std::optional<Withheld> withheld;
    };

    Endpoint& connect_to_self(const uct::Address& address, bool is_its_own_peer);
    template <class Condition>
    Endpoint* find_unclaimed(std::uint64_t peer, Condition condition) const;
    Endpoint* claim(std::uint64_t peer);
    uct::Intent new_session(Purpose purpose, std::uint64_t ticket,
                            std::uint64_t client_id = 0) const;
    uct::Dial::Call call_to(const uct::Address& address, Purpose purpose,
                            std::uint64_t ticket) const;
    Caller make_caller(Endpoint& endpoint, uct::Dial::Call call);
    void dial_alone(Endpoint& endpoint, uct::Dial::Call call, std::optional<Client> waiting = {});
    void adopt(const uct::Intent& intent, uct::Connection connection);
    void deliver(News& news);
    void give_up(Endpoint& endpoint);
    bool has_answered(const Endpoint& endpoint);
    void look_again();
    template <class Condition>
    void wait_while(Clock::duration patience, Condition condition);

    // Under the service's lock, on any thread.
    void on_request(uct::ConnRequest request, uct::Connector& connector);
    void on_pairing_request(uct::ConnRequest request, uct::Connector& connector);
    void on_call_back(uct::ConnRequest request, uct::Connector& connector);
    void on_line_outcome(std::uint64_t peer, uct::Dial::Outcome outcome);
    void on_lone_outcome(Caller& caller, uct::Dial::Outcome outcome);
    void advance(std::uint64_t peer);
    void announce(Caller& caller, uct::Dial::Outcome outcome);
    void announce(News news);
    void publish(std::list<News>& news);

    Worker& worker_;
    Service& service_;
    std::multimap<std::uint64_t, Endpoint*> unclaimed_; ///< By peer, oldest first.
    std::map<std::uint64_t, Endpoint*> connecting_;     ///< By id.
    unsigned waits_since_progress_ = 0;
    std::vector<std::uint64_t> lingering_; ///< The ids of endpoints to look at again.
    std::atomic<bool> is_time_to_look_ = false;
    Service::Timer look_timer_;

    // Guarded by the service's lock.
    std::map<std::uint64_t, Line> lines_;  ///< By peer.
    std::map<std::uint64_t, Caller> lone_; ///< By endpoint: the calls that pair with nothing.
    std::list<News> news_;
    List<ConnectionRequest> unreported_;
    List<ConnectionRequest> reported_;
    std::atomic<bool> has_news_ = false;
    std::list<uct::TransportListener> acceptors_;
};

} // namespace weft::ucp
