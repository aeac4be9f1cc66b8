#include "ucp/wireup/conn_manager.h"

#include "ucp/wireup/listener.h"
#include "ucs/os/log.h"

namespace weft::ucp {
namespace {

/// This release cannot resume a session, which is what a later epoch asks for.
bool opens_session(const uct::Intent& intent)
{
    return intent.session != 0 && intent.epoch == 0;
}

} // namespace

uct::ConnRequest ConnectionRequest::take()
{
    const std::unique_ptr<ConnectionRequest> self(this);
    const Service::Lock held = service.lock();
    unlink();
    return std::move(request);
}

ConnManager::ConnManager(WorkerBase& of_worker, const uct::Identity& own_identity,
                         std::span<const uct::OpenTransport> transports)
    : worker(of_worker), identity(own_identity),
      listener_secret(worker.context().settings.listener_secret),
      service_(worker.context().service), transports_(transports)
{
    const Service::Lock held = service_.lock();
    std::list<uct::TransportListener> acceptors;
    for (const uct::OpenTransport& open : transports) {
        uct::Connector& connector = *open.connector;
        acceptors.emplace_back(service_, connector, identity,
                               [this, &connector](uct::ConnRequest request) {
                                   on_request(std::move(request), connector);
                               });
    }
    acceptors_.swap(acceptors);
}

ConnManager::~ConnManager()
{
    const Service::Lock held = service_.lock();
    acceptors_.clear();
    queues_.clear();
    lone_.clear();
    for (List<ConnectionRequest>* requests : {&unreported_, &reported_}) {
        while (!requests->empty()) {
            requests->front().take().refuse(uct::Answer::rejected);
        }
    }
}

bool ConnManager::encrypts_clients() const
{
    const bool encrypts = worker.context().settings.encrypts;
    if (encrypts && listener_secret == secret_of("")) {
        throw Error(UCS_ERR_INVALID_PARAM,
                    "UCX_TCP_ENCRYPT needs a secret as the key of a listener and its clients",
                    "give both sides one UCX_LISTENER_SECRET");
    }
    return encrypts;
}

uct::Intent ConnManager::new_session(Purpose purpose, std::uint64_t ticket,
                                     std::uint64_t client_id) const
{
    return {identity.uid, purpose, ticket, client_id, random_word(), 0, own_features};
}

uct::Dial::Call ConnManager::call_to(const uct::Address& address, Purpose purpose,
                                     std::uint64_t ticket) const
{
    return {address.routes_from(identity, transports_),
            address.identity().uid,
            address.identity().secret,
            new_session(purpose, ticket),
            {},
            worker.context().settings.connect_timeout};
}

uct::Dial::Call ConnManager::call_to_listener(const SocketAddress& server,
                                              const SocketAddress& source, std::uint64_t ticket,
                                              std::uint64_t client_id) const
{
    const auto devices = worker.context().catalog.listener_devices();
    const std::vector<uct::Destination> ways =
        devices ? devices->routes_to(server, source)
                : std::vector{uct::Destination{server, {source}}};
    std::vector<uct::Route> routes;
    routes.reserve(2 * ways.size());
    for (const uct::Destination& way : ways) {
        routes.emplace_back(find_transport("tcp"), way);
    }
    if (bootstrap() != nullptr && !server.is_loopback()) {
        for (const uct::Destination& way : ways) {
            routes.emplace_back(find_transport("tcp"), way, bootstrap());
        }
    }
    return {std::move(routes),
            0,
            listener_secret,
            new_session(client, ticket, client_id),
            uct::Address::pack(identity, transports_),
            worker.context().settings.connect_timeout,
            encrypts_clients()};
}

const uct::OpenTransport* ConnManager::find_transport(std::string_view name) const
{
    const auto found = std::find_if(transports_.begin(), transports_.end(),
                                    [&](const auto& open) { return open.component->name == name; });
    return found != transports_.end() ? &*found : nullptr;
}

uct::Bootstrap* ConnManager::bootstrap() const
{
    const auto found = std::find_if(transports_.begin(), transports_.end(), [](const auto& open) {
        return open.connector->bootstrap() != nullptr;
    });
    return found != transports_.end() ? found->connector->bootstrap() : nullptr;
}

void ConnManager::dial_in_turn(std::uint64_t endpoint, uct::Dial::Call call)
{
    const Service::Lock held = service_.lock();
    const std::uint64_t peer = call.peer;
    queues_[peer].callers.push_back({endpoint, std::move(call)});
    advance(peer);
}

void ConnManager::dial_alone(std::uint64_t endpoint, uct::Dial::Call call,
                             std::optional<Client> waiting)
{
    const Service::Lock held = service_.lock();
    Caller& caller = lone_.emplace(endpoint, Caller{endpoint, std::move(call), std::move(waiting)})
                         .first->second;
    caller.dial = std::make_unique<uct::Dial>(service_, caller.call, [this, &caller](auto outcome) {
        on_lone_outcome(caller, std::move(outcome));
    });
}

void ConnManager::cancel(std::uint64_t endpoint, std::uint64_t peer)
{
    const Service::Lock held = service_.lock();
    lone_.erase(endpoint);
    if (const auto queue = queues_.find(peer); queue != queues_.end()) {
        queue->second.callers.remove_if(
            [&](const Caller& one) { return one.endpoint == endpoint; });
        guarded([&] { advance(peer); });
    }
}

bool ConnManager::has_answered(std::uint64_t endpoint, std::uint64_t peer)
{
    const Service::Lock held = service_.lock();
    const auto lone = lone_.find(endpoint);
    const auto queue = queues_.find(peer);
    const Caller* caller = lone != lone_.end() ? &lone->second
                           : queue != queues_.end() && !queue->second.callers.empty()
                               ? &queue->second.callers.front()
                               : nullptr;
    return caller == nullptr || !caller->dial || caller->dial->has_sent_hello();
}

unsigned ConnManager::collect(const std::function<void(Event&)>& deliver)
{
    const Service::Lock held = service_.lock();
    unsigned count = 0;
    for (; !events_.empty(); ++count) {
        Event event = std::move(events_.front());
        events_.pop_front();
        guarded([&] { deliver(event); });
    }
    has_events_ = !unreported_.empty();
    return count;
}

unsigned ConnManager::report_clients()
{
    for (unsigned count = 0;; ++count) {
        Service::Lock held = service_.lock();
        ConnectionRequest* request = unreported_.pop_front();
        if (request == nullptr) {
            return count;
        }
        reported_.push_back(*request);
        held.unlock();
        request->listener->report(*request);
    }
}

void ConnManager::forget(const Listener& listener)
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

void ConnManager::shut_down()
{
    while (!listeners.empty()) {
        delete &listeners.front();
    }
    const Service::Lock held = service_.lock();
    acceptors_.clear();
}

void ConnManager::add_client(Listener& listener, uct::ConnRequest request)
{
    if (request.intent().purpose != client || !opens_session(request.intent())) {
        return request.refuse(uct::Answer::rejected);
    }
    unreported_.push_back(*new ConnectionRequest{{}, {}, std::move(request), &listener, service_});
    notify_worker();
}

void ConnManager::on_request(uct::ConnRequest request, uct::Connector& connector)
{
    const uct::Intent intent = request.intent();
    if (!opens_session(intent)) {
        return request.refuse(uct::Answer::rejected);
    }
    if (intent.purpose == call_back) {
        on_call_back(std::move(request), connector);
    } else if (intent.purpose == pairing && queues_.contains(intent.uid)) {
        on_pairing_request(std::move(request), connector);
        advance(intent.uid);
    } else if (intent.purpose != pairing &&
               (intent.purpose != loopback || intent.uid != identity.uid)) {
        request.refuse(uct::Answer::rejected);
    } else if (uct::Connection connection = request.accept(connector, own_features);
               connection.link) {
        announce({0, intent, {std::move(connection), {}}});
    }
}

void ConnManager::on_pairing_request(uct::ConnRequest request, uct::Connector& connector)
{
    const uct::Intent intent = request.intent();
    CallQueue& queue = queues_[intent.uid];
    Caller* first = queue.callers.empty() ? nullptr : &queue.callers.front();
    if (first != nullptr && first->dial && first->dial->has_sent_hello()) {
        if (identity.uid < intent.uid) {
            return request.refuse(uct::Answer::crossed);
        }
        queue.withheld = {std::move(request), &connector};
    } else if (uct::Connection connection = request.accept(connector, own_features);
               !connection.link) {
        return;
    } else if (first == nullptr) {
        announce({0, intent, {std::move(connection), {}}});
    } else {
        announce(*first, {std::move(connection), {}});
        queue.callers.pop_front();
    }
}

void ConnManager::on_call_back(uct::ConnRequest request, uct::Connector& connector)
{
    const auto entry = lone_.find(request.intent().ticket);
    if (entry == lone_.end() || entry->second.call.intent.purpose != client) {
        return request.refuse(uct::Answer::rejected);
    }
    const uct::Connection dialled = entry->second.dial->addresses();
    if (uct::Connection connection = request.accept(connector, own_features); connection.link) {
        connection.local = dialled.local;
        connection.remote = dialled.remote;
        announce(entry->second, {std::move(connection), {}});
        lone_.erase(entry);
    }
}

/// A crossed call is simply made again. The peer's own arrives first, and cuts that short.
void ConnManager::on_queued_outcome(std::uint64_t peer, uct::Dial::Outcome outcome)
{
    std::list<Caller>& callers = queues_[peer].callers;
    callers.front().dial.reset();
    if (outcome.connection.link || outcome.error) {
        announce(callers.front(), std::move(outcome));
        callers.pop_front();
    }
    advance(peer);
}

/// A client that cannot be called back is still there on its own socket.
void ConnManager::on_lone_outcome(Caller& caller, uct::Dial::Outcome outcome)
{
    if (outcome.error && caller.client && caller.client->fallback != nullptr) {
        log::diag("a client stays on its TCP socket: %s", outcome.error->what());
        guarded([&] {
            outcome.connection =
                caller.client->request.accept(*caller.client->fallback, own_features);
        });
        if (outcome.connection.link) {
            outcome.error.reset();
        }
    }
    const std::uint64_t id = caller.endpoint;
    announce(caller, std::move(outcome));
    lone_.erase(id);
}

void ConnManager::advance(std::uint64_t peer)
{
    CallQueue& queue = queues_[peer];
    if (queue.withheld && (queue.callers.empty() || !queue.callers.front().dial)) {
        Withheld withheld = std::move(*queue.withheld);
        queue.withheld.reset();
        guarded([&] { on_pairing_request(std::move(withheld.request), *withheld.connector); });
    }
    while (!queue.callers.empty() && !queue.callers.front().dial) {
        Caller& first = queue.callers.front();
        try {
            first.dial =
                std::make_unique<uct::Dial>(service_, first.call, [this, peer](auto outcome) {
                    on_queued_outcome(peer, std::move(outcome));
                });
        } catch (const std::bad_alloc&) {
            announce(first, uct::Dial::Outcome::out_of_memory());
            queue.callers.pop_front();
        }
    }
    if (queue.callers.empty()) {
        queues_.erase(peer);
    }
}

void ConnManager::announce(Caller& caller, uct::Dial::Outcome outcome)
{
    if (!outcome.connection.link && !outcome.error) {
        outcome.error.emplace(UCS_ERR_REJECTED, "the other side's answer made no sense");
    }
    caller.event.front() = {caller.endpoint, {}, std::move(outcome)};
    events_.splice(events_.end(), caller.event);
    notify_worker();
}

void ConnManager::announce(Event event)
{
    events_.push_back(std::move(event));
    notify_worker();
}

void ConnManager::notify_worker()
{
    has_events_ = true;
    worker.interrupt();
}

} // namespace weft::ucp
