#include "ucp/core/worker.h"

#include <algorithm>

namespace weft::ucp {
namespace {

using namespace std::chrono_literals;

constexpr auto query_patience = 2s;

/// How long a send waits for its endpoint's link: for a peer's first word, and for the rest.
constexpr auto patience_with_silence = 500ms;
constexpr auto patience_with_handshake = 3s;
/// Beyond so many waits, a program that calls all its peers in a row has the handshakes overlap.
constexpr unsigned max_waits_between_progress = 16;

} // namespace

Wireup::Wireup(Worker& worker)
    : manager(worker, worker.identity, worker.transports()), worker_(worker),
      service_(worker.context().service), poll_timer_(service_, [this] {
          is_poll_due_ = false;
          worker_.interrupt();
      })
{}

void Wireup::note_connecting(Endpoint& endpoint, bool may_await_link)
{
    connecting_.emplace(endpoint.session.local_id, Connecting{&endpoint, may_await_link});
    worker_.defer(endpoint.session);
}

bool Wireup::is_dialling(const Endpoint& endpoint) const
{
    const auto entry = connecting_.find(endpoint.session.local_id);
    return entry != connecting_.end() && !entry->second.failure;
}

Endpoint& Wireup::connect_to_worker(const uct::Address& address, bool is_its_own_peer)
{
    const std::uint64_t peer = address.identity().uid;
    if (peer == worker_.identity.uid) {
        return connect_to_self(address, is_its_own_peer);
    }
    auto kept = std::make_shared<const uct::Address>(address);
    const Service::Lock held = service_.lock(); // No call may slip in between claim and dial.
    if (Endpoint* claimed = claim(peer)) {
        claimed->session.link().introduce(kept);
        claimed->origin.address = std::move(kept);
        return *claimed;
    }
    auto endpoint = std::make_unique<Endpoint>(worker_, peer);
    endpoint->origin.address = std::move(kept);
    note_connecting(*endpoint);
    manager.dial_in_turn(endpoint->session.local_id,
                         manager.call_to(address, ConnManager::pairing, 0));
    return *endpoint.release();
}

Endpoint& Wireup::connect_to_self(const uct::Address& address, bool is_its_own_peer)
{
    const std::uint64_t uid = worker_.identity.uid;
    if (Endpoint* claimed = is_its_own_peer ? nullptr : claim(uid)) {
        return *claimed;
    }
    auto endpoint = std::make_unique<Endpoint>(worker_, uid);
    const std::uint64_t user_ep = is_its_own_peer ? endpoint->session.local_id : 0;
    if (const uct::OpenTransport* self = manager.find_transport("self")) {
        uct::Connector::LinkPair ends = self->connector->connect_to_self();
        const uct::Intent intent = manager.new_session(ConnManager::loopback, user_ep);
        endpoint->connect({std::move(ends.first), {}, {}, intent.session, 0, own_features});
        adopt(intent, {std::move(ends.second), {}, {}, intent.session, 0, own_features});
    } else {
        endpoint->origin.address = std::make_shared<const uct::Address>(address);
        note_connecting(*endpoint);
        manager.dial_alone(endpoint->session.local_id,
                           manager.call_to(address, ConnManager::loopback, user_ep));
        await(*endpoint); // So that the far end is there for the next call to claim.
    }
    return *endpoint.release();
}

Endpoint& Wireup::connect_to_listener(const SocketAddress& server, const SocketAddress& source,
                                      std::uint64_t client_id)
{
    auto endpoint = std::make_unique<Endpoint>(worker_, 0);
    endpoint->origin.is_client_server = true;
    const std::uint64_t id = endpoint->session.local_id;
    note_connecting(*endpoint, false);
    manager.dial_alone(id, manager.call_to_listener(server, source, id, client_id));
    return *endpoint.release();
}

/// The client's own socket becomes the link unless there is something better. That also works
/// where the client cannot be called, as behind a forwarded port.
Endpoint& Wireup::accept_client(uct::ConnRequest request)
{
    const uct::Address address(request.address().data(), request.address().size());
    const uct::OpenTransport* tcp = manager.find_transport("tcp");
    const bool has_tcp = tcp != nullptr && address.offers(*tcp->component);
    std::optional<uct::Dial::Call> call;
    try {
        call = manager.call_to(address, ConnManager::call_back, request.intent().ticket);
    } catch (const Error&) {
        if (!has_tcp) {
            throw;
        }
    }
    auto endpoint = std::make_unique<Endpoint>(worker_, address.identity().uid);
    endpoint->origin.address = std::make_shared<const uct::Address>(address);
    endpoint->origin.is_client_server = true;
    endpoint->origin.local_address = request.addresses().local;
    endpoint->origin.remote_address = request.addresses().remote;
    if (!has_tcp || (call && call->routes.front().via != tcp)) {
        std::erase_if(call->routes, [&](const uct::Route& route) { return route.via == tcp; });
        note_connecting(*endpoint);
        manager.dial_alone(
            endpoint->session.local_id, std::move(*call),
            ConnManager::Client{std::move(request), has_tcp ? tcp->connector.get() : nullptr});
        return *endpoint.release();
    }
    const Service::Lock held = service_.lock();
    if (uct::Connection connection = request.accept(*tcp->connector, own_features);
        connection.link) {
        endpoint->connect(std::move(connection));
    } else {
        endpoint->session.fail(UCS_ERR_CONNECTION_RESET, "the client left before it was accepted");
    }
    return *endpoint.release();
}

template <class Condition>
Endpoint* Wireup::find_unclaimed(std::uint64_t peer, Condition condition) const
{
    const auto [first, last] = unclaimed_.equal_range(peer);
    const auto found =
        std::find_if(first, last, [&](const auto& entry) { return condition(*entry.second); });
    return found != last ? found->second : nullptr;
}

/// A connection that has ended is wanted only for its stream data, and only if no other is open.
Endpoint* Wireup::claim(std::uint64_t peer)
{
    collect();
    Endpoint* endpoint =
        find_unclaimed(peer, [](const Endpoint& one) { return one.session.link().probe_peer(); });
    endpoint = endpoint != nullptr ? endpoint : find_unclaimed(peer, [](const Endpoint& one) {
        return one.stream.has_data();
    });
    if (endpoint == nullptr) {
        return nullptr;
    }
    withdraw(*endpoint);
    endpoint->session.reopen_failure(); // Its new holder has yet to hear of it.
    return endpoint;
}

void Wireup::withdraw(const Endpoint& endpoint)
{
    const auto [first, last] = unclaimed_.equal_range(endpoint.origin.peer);
    const auto entry =
        std::find_if(first, last, [&](const auto& one) { return one.second == &endpoint; });
    if (entry != last) {
        unclaimed_.erase(entry);
    }
}

void Wireup::forget(Endpoint& endpoint)
{
    if (connecting_.erase(endpoint.session.local_id) != 0) {
        manager.cancel(endpoint.session.local_id, endpoint.origin.peer);
    }
}

bool Wireup::note_end(Endpoint& endpoint)
{
    const auto is_claimable = [&] {
        return find_unclaimed(endpoint.origin.peer,
                              [&](const Endpoint& one) { return &one == &endpoint; }) != nullptr;
    };
    if (!is_claimable()) {
        return false;
    }
    if (!endpoint.stream.has_data() || endpoint.user.on_failure != nullptr) {
        withdraw(endpoint);
    }
    for (auto next = connecting_.begin(); next != connecting_.end();) {
        if (const Connecting& caller = (next++)->second;
            caller.endpoint->origin.peer == endpoint.origin.peer && caller.failure) {
            give_up(caller);
        }
    }
    return is_claimable();
}

unsigned Wireup::collect()
{
    return manager.has_events() ? manager.collect([this](auto& event) { deliver(event); }) : 0;
}

void Wireup::deliver(ConnManager::Event& event)
{
    if (event.endpoint == 0) {
        return adopt(event.intent, std::move(event.outcome.connection));
    }
    const auto entry = connecting_.find(event.endpoint);
    if (entry == connecting_.end()) {
        return;
    }
    if (event.outcome.error) {
        entry->second.failure = std::move(event.outcome.error);
        return give_up(entry->second);
    }
    Endpoint& endpoint = *entry->second.endpoint;
    connecting_.erase(entry);
    if (const Status status =
            guarded([&] { endpoint.connect(std::move(event.outcome.connection)); })) {
        endpoint.session.fail(status);
    }
}

/// Fails an endpoint whose call has failed. The peer may have called first and left stream data for
/// it, which shows only once that connection is read to its end. note_end then comes back here.
void Wireup::give_up(const Connecting& failed)
{
    const auto is_closed = [](const Endpoint& one) {
        return one.session.state() == Session::State::closed;
    };
    const auto is_unread = [&](const Endpoint& one) {
        return !is_closed(one) && !one.session.link().probe_peer();
    };
    const auto has_left_data = [&](const Endpoint& one) {
        return is_closed(one) && one.stream.has_data();
    };
    Endpoint& endpoint = *failed.endpoint;
    const Endpoint::Origin& origin = endpoint.origin;
    if (!origin.is_client_server) {
        if (Endpoint* ended = find_unclaimed(origin.peer, has_left_data)) {
            endpoint.stream.take_data_from(ended->stream);
            withdraw(*ended);
            worker_.defer(ended->session);
        } else if (find_unclaimed(origin.peer, is_unread) != nullptr) {
            return;
        }
    }
    const Error error = *failed.failure;
    connecting_.erase(endpoint.session.local_id);
    // A worker's address leads nowhere only if the worker is gone or out of reach.
    const bool is_absent = error.status() == UCS_ERR_NOT_CONNECTED && !origin.is_client_server;
    endpoint.session.fail(is_absent ? UCS_ERR_UNREACHABLE : error.status(), error.what());
}

void Wireup::adopt(const uct::Intent& intent, uct::Connection connection)
{
    auto endpoint = std::make_unique<Endpoint>(worker_, intent.uid);
    endpoint->connect(std::move(connection));
    endpoint->origin.user_ep = intent.purpose == ConnManager::loopback ? intent.ticket : 0;
    if (endpoint->origin.user_ep == 0) {
        unclaimed_.emplace(intent.uid, endpoint.get());
    }
    std::ignore = endpoint.release(); // The worker has it in its list.
}

unsigned Wireup::progress()
{
    waits_since_progress_ = 0;
    if (is_connecting()) {
        service_.assist();
    }
    const unsigned count = collect();
    return manager.has_events() ? count + manager.report_clients() + collect() : count;
}

template <class Condition>
void Wireup::wait_while(Clock::duration patience, Condition condition)
{
    const Clock::time_point deadline = Clock::now() + patience;
    for (Backoff backoff; condition() && Clock::now() < deadline; backoff.pause()) {
        service_.assist();
        collect();
    }
}

void Wireup::await(const Endpoint& endpoint)
{
    wait_while(query_patience, [&] { return is_dialling(endpoint); });
}

void Wireup::await_link(Endpoint& endpoint)
{
    const auto entry = connecting_.find(endpoint.session.local_id);
    if (entry == connecting_.end() || !std::exchange(entry->second.may_await_link, false) ||
        waits_since_progress_ >= max_waits_between_progress) {
        return;
    }
    ++waits_since_progress_;
    const auto is_unready = [&] {
        return is_dialling(endpoint) || (endpoint.session.link().is_peer_open() &&
                                         !endpoint.session.link().takes_at_once(0));
    };
    wait_while(patience_with_silence, is_unready);
    if (is_unready() && manager.has_answered(endpoint.session.local_id, endpoint.origin.peer)) {
        wait_while(patience_with_handshake, is_unready);
    }
    waits_since_progress_ = is_unready() ? max_waits_between_progress : waits_since_progress_;
}

void Wireup::poll_again_soon(Endpoint& endpoint)
{
    worker_.park(endpoint.session);
    if (!is_poll_due_.exchange(true)) {
        poll_timer_.start(1ms);
    }
}

} // namespace weft::ucp
