// How endpoints get their links.
//
// The n-th endpoints that two workers create to each other share one connection. So the calls to
// one peer are made one at a time, and a call from that peer serves whichever endpoint here is
// next in line. If both call at once, the worker with the lower uid decides: it answers "crossed",
// and its own call stands. The other withholds its answer until it has heard that.
#pragma once

#include "ucp/session/worker_base.h"
#include "uct/cm/dial.h"
#include "uct/cm/transport_listener.h"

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
/// events until the worker's thread collects them. It knows an endpoint only by its local ID.
class ConnManager : NonMovable {
public:
    enum Purpose : std::uint64_t {
        pairing,
        loopback, ///< A worker calls itself. The ticket names the near end, if the far one has no
                  ///< handle.
        client,   ///< To a listener. The ticket names the client's endpoint.
        call_back ///< A server moves its client to a better transport, quoting the ticket.
    };

    struct Event {
        std::uint64_t endpoint; ///< 0 if none asked for the connection.
        uct::Intent intent;
        uct::Dial::Outcome outcome;
    };

    /// A client that is kept waiting while it is called back.
    struct Client {
        uct::ConnRequest request;
        uct::Connector* fallback; ///< To use its own socket with, or null.
    };

    ConnManager(WorkerBase& of_worker, const uct::Identity& own_identity,
                std::span<const uct::OpenTransport> transports);
    ~ConnManager();

    /// Both are null if the worker has none.
    const uct::OpenTransport* find_transport(std::string_view name) const;
    uct::Bootstrap* bootstrap() const;

    /// Whether listeners and their clients insist on TLS. It throws if so and there is no secret.
    bool encrypts_clients() const;

    uct::Intent new_session(Purpose purpose, std::uint64_t ticket,
                            std::uint64_t client_id = 0) const;
    uct::Dial::Call call_to(const uct::Address& address, Purpose purpose,
                            std::uint64_t ticket) const;
    uct::Dial::Call call_to_listener(const SocketAddress& server, const SocketAddress& source,
                                     std::uint64_t ticket, std::uint64_t client_id) const;

    /// Each leads to one event for the endpoint. Only a call for pairing waits its turn.
    void dial_in_turn(std::uint64_t endpoint, uct::Dial::Call call);
    void dial_alone(std::uint64_t endpoint, uct::Dial::Call call,
                    std::optional<Client> waiting = {});
    void cancel(std::uint64_t endpoint, std::uint64_t peer);
    /// Whether the peer has shown any sign of life to the endpoint's call.
    bool has_answered(std::uint64_t endpoint, std::uint64_t peer);

    /// Events, or clients that have not been reported.
    bool has_events() const { return has_events_; }
    /// Shows `deliver` each event, under the service's lock.
    unsigned collect(const std::function<void(Event&)>& deliver);
    /// Runs the listeners' handlers.
    unsigned report_clients();

    /// Under the service's lock.
    void add_client(Listener& listener, uct::ConnRequest request);
    /// Rejects its clients that have not been reported.
    void forget(const Listener& listener);
    /// Destroys the listeners, and refuses new calls.
    void shut_down();

    WorkerBase& worker;
    const uct::Identity& identity;
    List<Listener> listeners;
    Secret listener_secret; ///< For the listeners and clients that are made next.

private:
    /// An endpoint that has no link yet.
    struct Caller {
        std::uint64_t endpoint;
        uct::Dial::Call call;
        std::optional<Client> client = {};
        std::unique_ptr<uct::Dial> dial = {};
        std::list<Event> event = std::list<Event>(
            1); ///< Made beforehand, so that no shortage can keep it from being told.
    };

    struct Withheld {
        uct::ConnRequest request;
        uct::Connector* connector;
    };

    /// The endpoints that wait for one peer. Only the first is dialling.
    struct CallQueue {
        std::list<Caller> callers;
        std::optional<Withheld> withheld;
    };

    // Under the service's lock, on any thread.
    void on_request(uct::ConnRequest request, uct::Connector& connector);
    void on_pairing_request(uct::ConnRequest request, uct::Connector& connector);
    void on_call_back(uct::ConnRequest request, uct::Connector& connector);
    void on_queued_outcome(std::uint64_t peer, uct::Dial::Outcome outcome);
    void on_lone_outcome(Caller& caller, uct::Dial::Outcome outcome);
    void advance(std::uint64_t peer);
    void announce(Caller& caller, uct::Dial::Outcome outcome);
    void announce(Event event);
    void notify_worker();

    Service& service_;
    std::span<const uct::OpenTransport> transports_;

    // Guarded by the service's lock.
    std::map<std::uint64_t, CallQueue> queues_; ///< By peer.
    std::map<std::uint64_t, Caller> lone_;      ///< By endpoint: the calls that pair with nothing.
    std::list<Event> events_;
    List<ConnectionRequest> unreported_;
    List<ConnectionRequest> reported_;
    std::atomic<bool> has_events_ = false;
    std::list<uct::TransportListener> acceptors_;
};

} // namespace weft::ucp
