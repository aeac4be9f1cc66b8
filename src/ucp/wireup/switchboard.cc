// The part of the wire-up that answers calls and hears their outcomes, on any thread.
#include "ucp/core/worker.h"
#include "ucp/wireup/wireup.h"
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

void Wireup::add_request(Listener& listener, uct::ConnRequest request)
{
    if (request.intent().purpose != client || !opens_session(request.intent())) {
        return request.refuse(uct::Answer::rejected);
    }
    unreported_.push_back(*new ConnectionRequest{{}, {}, std::move(request), &listener, service_});
    has_news_ = true;
    worker_.interrupt();
}

void Wireup::on_request(uct::ConnRequest request, uct::Connector& connector)
{
    const uct::Intent intent = request.intent();
    if (!opens_session(intent)) {
        return request.refuse(uct::Answer::rejected);
    }
    if (intent.purpose == call_back) {
        on_call_back(std::move(request), connector);
    } else if (intent.purpose == pairing && lines_.contains(intent.uid)) {
        on_pairing_request(std::move(request), connector);
        advance(intent.uid);
    } else if (intent.purpose != pairing &&
               (intent.purpose != loopback || intent.uid != worker_.identity.uid)) {
        request.refuse(uct::Answer::rejected);
    } else if (uct::Connection connection = request.accept(connector, own_features);
               connection.link) {
        announce({0, intent, {std::move(connection), {}}});
    }
}

void Wireup::on_pairing_request(uct::ConnRequest request, uct::Connector& connector)
{
    const uct::Intent intent = request.intent();
    Line& line = lines_[intent.uid];
    Caller* first = line.callers.empty() ? nullptr : &line.callers.front();
    if (first != nullptr && first->dial && first->dial->has_sent_hello()) {
        if (worker_.identity.uid < intent.uid) {
            return request.refuse(uct::Answer::crossed);
        }
        line.withheld = {std::move(request), &connector};
    } else if (uct::Connection connection = request.accept(connector, own_features);
               !connection.link) {
        return;
    } else if (first == nullptr) {
        announce({0, intent, {std::move(connection), {}}});
    } else {
        announce(*first, {std::move(connection), {}});
        line.callers.pop_front();
    }
}

void Wireup::on_call_back(uct::ConnRequest request, uct::Connector& connector)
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
void Wireup::on_line_outcome(std::uint64_t peer, uct::Dial::Outcome outcome)
{
    std::list<Caller>& callers = lines_[peer].callers;
    callers.front().dial.reset();
    if (outcome.connection.link || outcome.error) {
        announce(callers.front(), std::move(outcome));
        callers.pop_front();
    }
    advance(peer);
}

/// A client that cannot be called back is still there on its own socket.
void Wireup::on_lone_outcome(Caller& caller, uct::Dial::Outcome outcome)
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

void Wireup::advance(std::uint64_t peer)
{
    Line& line = lines_[peer];
    if (line.withheld && (line.callers.empty() || !line.callers.front().dial)) {
        Withheld withheld = std::move(*line.withheld);
        line.withheld.reset();
        guarded([&] { on_pairing_request(std::move(withheld.request), *withheld.connector); });
    }
    while (!line.callers.empty() && !line.callers.front().dial) {
        Caller& first = line.callers.front();
        try {
            first.dial =
                std::make_unique<uct::Dial>(service_, first.call, [this, peer](auto outcome) {
                    on_line_outcome(peer, std::move(outcome));
                });
        } catch (const std::bad_alloc&) {
            announce(first, uct::Dial::Outcome::out_of_memory());
            line.callers.pop_front();
        }
    }
    if (line.callers.empty()) {
        lines_.erase(peer);
    }
}

void Wireup::announce(Caller& caller, uct::Dial::Outcome outcome)
{
    if (!outcome.connection.link && !outcome.error) {
        outcome.error.emplace(UCS_ERR_REJECTED, "the other side's answer made no sense");
    }
    caller.news.front() = {caller.endpoint, {}, std::move(outcome)};
    publish(caller.news);
}

void Wireup::announce(News news)
{
    std::list<News> one;
    one.push_back(std::move(news));
    publish(one);
}

void Wireup::publish(std::list<News>& news)
{
    news_.splice(news_.end(), news);
    has_news_ = true;
    worker_.interrupt();
}

} // namespace weft::ucp
