// The worker's side of the wire-up. What runs on any thread is in switchboard.cc.
#include "ucp/wireup/wireup.h"

#include "ucp/core/worker.h"
#include "ucp/stream/stream.h"
#include "ucp/wireup/listener.h"
#include "ucs/os/log.h"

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

/// Destroys a new endpoint unless its set-up reaches keep().
class NewEndpoint {
public:
    NewEndpoint(Worker& worker, std::uint64_t peer) : endpoint_(new Endpoint(worker))
    {
        endpoint_->peer = peer;
    }

    Endpoint& operator*() const { return *endpoint_; }
    Endpoint* operator->() const { return endpoint_.get(); }
    Endpoint& keep() { return *endpoint_.release(); }

private:
    std::unique_ptr<Endpoint> endpoint_;
};

bool is_calling(const Endpoint& endpoint)
{
    return endpoint.is_connecting() && endpoint.life.call_failure == UCS_OK;
}

} // namespace

Wireup::Wireup(Worker& worker)
    : listener_secret(worker.context().settings.listener_secret), worker_(worker),
      service_(worker.context().service), look_timer_(service_, [this] {
          is_time_to_look_ = true;
          worker_.interrupt();
      })
{
    const Service::Lock held = service_.lock();
    std::list<uct::TransportListener> acceptors;
    for (const uct::OpenTransport& open : worker.transports()) {
        uct::Connector& connector = *open.connector;
        acceptors.emplace_back(service_, connector, worker.identity,
                               [this, &connector](uct::ConnRequest request) {
                                   on_request(std::move(request), connector);
                               });
    }
    acceptors_.swap(acceptors);
}

Wireup::~Wireup()
{
    const Service::Lock held = service_.lock();
    acceptors_.clear();
    lines_.clear();
    lone_.clear();
    for (List<ConnectionRequest>* requests : {&unreported_, &reported_}) {
        while (!requests->empty()) {
            requests->front().take().refuse(uct::Answer::rejected);
        }
    }
}

uct::Intent Wireup::new_session(Purpose purpose, std::uint64_t ticket,
                                std::uint64_t client_id) const
{
    return {worker_.identity.uid, purpose, ticket, client_id, random_word(), 0, own_features};
}

uct::Dial::Call Wireup::call_to(const uct::Address& address, Purpose purpose,
                                std::uint64_t ticket) const
{
    return {address.routes_from(worker_.identity, worker_.transports()),
            address.identity().uid,
            address.identity().secret,
            new_session(purpose, ticket),
            {},
            worker_.context().settings.connect_timeout};
}

Wireup::Caller Wireup::make_caller(Endpoint& endpoint, uct::Dial::Call call)
{
    endpoint.life.may_await_link = call.intent.purpose != client;
    connecting_.emplace(endpoint.id, &endpoint);
    worker_.call_attention_to(endpoint);
    return {endpoint.id, std::move(call), {}, {}, std::list<News>(1)};
}

Endpoint& Wireup::connect_to_worker(const uct::Address& address, bool is_its_own_peer)
{
    const std::uint64_t peer = address.identity().uid;
    if (peer == worker_.identity.uid) {
        return connect_to_self(address, is_its_own_peer);
    }
    auto kept = std::make_unique<const uct::Address>(address);
    const Service::Lock held = service_.lock(); // No call may slip in between claim and dial.
    if (Endpoint* claimed = claim(peer)) {
        claimed->origin.address = std::move(kept);
        return *claimed;
    }
    NewEndpoint endpoint(worker_, peer);
    endpoint->origin.address = std::move(kept);
    Caller caller = make_caller(*endpoint, call_to(address, pairing, 0));
    lines_[peer].callers.push_back(std::move(caller));
    advance(peer);
    return endpoint.keep();
}

Endpoint& Wireup::connect_to_self(const uct::Address& address, bool is_its_own_peer)
{
    const std::uint64_t uid = worker_.identity.uid;
    if (Endpoint* claimed = is_its_own_peer ? nullptr : claim(uid)) {
        return *claimed;
    }
    NewEndpoint endpoint(worker_, uid);
    const std::uint64_t face = is_its_own_peer ? endpoint->id : 0;
    if (const uct::OpenTransport* self = worker_.find_transport("self")) {
        uct::Connector::LinkPair ends = self->connector->connect_to_self();
        const uct::Intent intent = new_session(loopback, face);
        endpoint->connect({std::move(ends.first), {}, {}, intent.session, 0, own_features});
        adopt(intent, {std::move(ends.second), {}, {}, intent.session, 0, own_features});
    } else {
        dial_alone(*endpoint, call_to(address, loopback, face));
        await(*endpoint); // So that the far end is there for the next call to claim.
    }
    return endpoint.keep();
}

Endpoint& Wireup::connect_to_listener(const SocketAddress& server, const SocketAddress& source,
                                      std::uint64_t client_id)
{
    NewEndpoint endpoint(worker_, 0);
    endpoint->life.is_exclusive = true;
    const auto devices = worker_.context().catalog.listener_devices();
    const std::vector<uct::Destination> ways =
        devices ? devices->routes_to(server, source)
                : std::vector{uct::Destination{server, {source}}};
    std::vector<uct::Route> routes;
    routes.reserve(2 * ways.size());
    for (const uct::Destination& way : ways) {
        routes.emplace_back(worker_.find_transport("tcp"), way);
    }
    if (uct::Bootstrap* bootstrap = worker_.bootstrap();
        bootstrap != nullptr && !server.is_loopback()) {
        for (const uct::Destination& way : ways) {
            routes.emplace_back(worker_.find_transport("tcp"), way, bootstrap);
        }
    }
    dial_alone(*endpoint,
               {std::move(routes), 0, listener_secret, new_session(client, endpoint->id, client_id),
                worker_.address(), worker_.context().settings.connect_timeout});
    return endpoint.keep();
}

/// The client's own socket becomes the link unless there is something better. That also works
/// where the client cannot be called, as behind a forwarded port.
Endpoint& Wireup::accept_client(uct::ConnRequest request)
{
    const uct::Address address(request.address().data(), request.address().size());
    const uct::OpenTransport* tcp = worker_.find_transport("tcp");
    const bool has_tcp = tcp != nullptr && address.offers(*tcp->component);
    std::optional<uct::Dial::Call> call;
    try {
        call = call_to(address, call_back, request.intent().ticket);
    } catch (const Error&) {
        if (!has_tcp) {
            throw;
        }
    }
    NewEndpoint endpoint(worker_, address.identity().uid);
    endpoint->origin.address = std::make_unique<const uct::Address>(address);
    endpoint->life.is_exclusive = true;
    endpoint->local_address = request.addresses().local;
    endpoint->remote_address = request.addresses().remote;
    if (!has_tcp || (call && call->routes.front().via != tcp)) {
        std::erase_if(call->routes, [&](const uct::Route& route) { return route.via == tcp; });
        dial_alone(*endpoint, std::move(*call),
                   Client{std::move(request), has_tcp ? tcp->connector.get() : nullptr});
        return endpoint.keep();
    }
    const Service::Lock held = service_.lock();
    if (uct::Connection connection = request.accept(*tcp->connector, own_features);
        connection.link) {
        endpoint->connect(std::move(connection));
    } else {
        endpoint->fail(UCS_ERR_CONNECTION_RESET, "the client left before it was accepted");
    }
    return endpoint.keep();
}

void Wireup::dial_alone(Endpoint& endpoint, uct::Dial::Call call, std::optional<Client> waiting)
{
    const Service::Lock held = service_.lock();
    Caller& caller =
        lone_.emplace(endpoint.id, make_caller(endpoint, std::move(call))).first->second;
    caller.client = std::move(waiting);
    caller.dial = std::make_unique<uct::Dial>(service_, caller.call, [this, &caller](auto outcome) {
        on_lone_outcome(caller, std::move(outcome));
    });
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
        find_unclaimed(peer, [](const Endpoint& one) { return one.link->probe_peer(); });
    endpoint = endpoint != nullptr ? endpoint : find_unclaimed(peer, has_stream_data);
    if (endpoint == nullptr) {
        return nullptr;
    }
    withdraw(*endpoint);
    if (std::exchange(endpoint->life.is_settled, false)) { // Its new holder has yet to hear.
        worker_.call_attention_to(*endpoint);
    }
    return endpoint;
}

void Wireup::withdraw(const Endpoint& endpoint)
{
    const auto [first, last] = unclaimed_.equal_range(endpoint.peer);
    const auto entry =
        std::find_if(first, last, [&](const auto& one) { return one.second == &endpoint; });
    if (entry != last) {
        unclaimed_.erase(entry);
    }
}

void Wireup::forget(Endpoint& endpoint)
{
    if (connecting_.erase(endpoint.id) == 0) {
        return;
    }
    const Service::Lock held = service_.lock();
    lone_.erase(endpoint.id);
    if (const auto line = lines_.find(endpoint.peer); line != lines_.end()) {
        line->second.callers.remove_if(
            [&](const Caller& one) { return one.endpoint == endpoint.id; });
        guarded([&] { advance(endpoint.peer); });
    }
}

bool Wireup::note_end(Endpoint& endpoint)
{
    const auto is_offered = [&] {
        return find_unclaimed(endpoint.peer,
                              [&](const Endpoint& one) { return &one == &endpoint; }) != nullptr;
    };
    if (!is_offered()) {
        return false;
    }
    if (!has_stream_data(endpoint) || endpoint.on_failure != nullptr) {
        withdraw(endpoint);
    }
    for (auto next = connecting_.begin(); next != connecting_.end();) {
        if (Endpoint& caller = *(next++)->second;
            caller.peer == endpoint.peer && !is_calling(caller)) {
            give_up(caller);
        }
    }
    return is_offered();
}

void Wireup::forget(const Listener& listener)
{
    const Service::Lock held = service_.lock();
    unreported_.drain([&](ConnectionRequest& request) {
        if (request.listener == &listener) {
            request.take().refuse(uct::Answer::rejected);
        } else {
            unreported_.push_back(request);
        }
    });
}

unsigned Wireup::collect()
{
    if (!has_news_) {
        return 0;
    }
    const Service::Lock held = service_.lock();
    unsigned count = 0;
    for (; !news_.empty(); ++count) {
        News news = std::move(news_.front());
        news_.pop_front();
        guarded([&] { deliver(news); });
    }
    has_news_ = !unreported_.empty();
    return count;
}

void Wireup::deliver(News& news)
{
    if (news.endpoint == 0) {
        return adopt(news.intent, std::move(news.outcome.connection));
    }
    const auto entry = connecting_.find(news.endpoint);
    if (entry == connecting_.end()) {
        return;
    }
    Endpoint& endpoint = *entry->second;
    if (const std::optional<Error>& error = news.outcome.error) {
        // A worker's address leads nowhere only if the worker is gone or out of reach.
        const bool is_absent =
            error->status() == UCS_ERR_NOT_CONNECTED && !endpoint.life.is_exclusive;
        endpoint.life.call_failure = is_absent ? UCS_ERR_UNREACHABLE : error->status();
        guarded([&] { endpoint.life.failure_reason = error->what(); });
        return give_up(endpoint);
    }
    connecting_.erase(entry);
    if (const Status status =
            guarded([&] { endpoint.connect(std::move(news.outcome.connection)); })) {
        endpoint.fail(status);
    }
}

/// Fails an endpoint whose call has failed. The peer may have called first and left stream data for
/// it, which shows only once that connection is read to its end. note_end then comes back here.
void Wireup::give_up(Endpoint& endpoint)
{
    const auto is_unread = [](const Endpoint& one) {
        return !one.life.is_settled && !one.link->probe_peer();
    };
    const auto has_left_data = [](const Endpoint& one) {
        return one.life.is_settled && has_stream_data(one);
    };
    if (!endpoint.life.is_exclusive) {
        if (Endpoint* ended = find_unclaimed(endpoint.peer, has_left_data)) {
            move_stream_data(*ended, endpoint);
            withdraw(*ended);
            worker_.call_attention_to(*ended);
        } else if (find_unclaimed(endpoint.peer, is_unread) != nullptr) {
            return;
        }
    }
    connecting_.erase(endpoint.id);
    endpoint.fail(endpoint.life.call_failure, std::exchange(endpoint.life.failure_reason, {}));
}

void Wireup::adopt(const uct::Intent& intent, uct::Connection connection)
{
    NewEndpoint endpoint(worker_, intent.uid);
    endpoint->connect(std::move(connection));
    endpoint->face_id = intent.purpose == loopback ? intent.ticket : 0;
    if (endpoint->face_id == 0) {
        unclaimed_.emplace(intent.uid, &*endpoint);
    }
    endpoint.keep();
}

unsigned Wireup::progress()
{
    waits_since_progress_ = 0;
    if (is_connecting()) {
        service_.assist();
    }
    look_again();
    unsigned count = collect();
    for (; has_news_; ++count) {
        Service::Lock held = service_.lock();
        ConnectionRequest* request = unreported_.pop_front();
        if (request == nullptr) {
            return count + collect();
        }
        reported_.push_back(*request);
        held.unlock();
        request->listener->report(*request);
    }
    return count;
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
    wait_while(query_patience, [&] { return is_calling(endpoint); });
}

bool Wireup::has_answered(const Endpoint& endpoint)
{
    const Service::Lock held = service_.lock();
    const auto lone = lone_.find(endpoint.id);
    const auto line = lines_.find(endpoint.peer);
    const Caller* caller = lone != lone_.end() ? &lone->second
                           : line != lines_.end() && !line->second.callers.empty()
                               ? &line->second.callers.front()
                               : nullptr;
    return caller == nullptr || !caller->dial || caller->dial->has_sent_hello();
}

void Wireup::await_link(Endpoint& endpoint)
{
    if (!std::exchange(endpoint.life.may_await_link, false) ||
        waits_since_progress_ >= max_waits_between_progress) {
        return;
    }
    ++waits_since_progress_;
    const auto is_unready = [&] {
        return is_calling(endpoint) ||
               (endpoint.link->is_peer_open() && !endpoint.link->takes_at_once(0));
    };
    wait_while(patience_with_silence, is_unready);
    if (is_unready() && has_answered(endpoint)) {
        wait_while(patience_with_handshake, is_unready);
    }
    waits_since_progress_ = is_unready() ? max_waits_between_progress : waits_since_progress_;
}

void Wireup::look_again_soon(const Endpoint& endpoint)
{
    lingering_.push_back(endpoint.id);
    if (lingering_.size() == 1) {
        look_timer_.start(1ms);
    }
}

void Wireup::look_again()
{
    if (is_time_to_look_.exchange(false)) {
        for (const std::uint64_t id : std::exchange(lingering_, {})) {
            if (Endpoint* endpoint = worker_.endpoint_ids.find(id)) {
                worker_.call_attention_to(*endpoint);
            }
        }
    }
}

void Wireup::shut_down()
{
    const Service::Lock held = service_.lock();
    acceptors_.clear();
}

} // namespace weft::ucp
