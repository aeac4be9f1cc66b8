#include "agent/responder.h"

namespace weft::agent::detail {

Responder::Responder(Engine& engine) : engine_(engine), senders_(engine.workers().size())
{
    for (std::size_t index = 0; index < senders_.size(); ++index) {
        Worker& worker = engine.workers()[index];
        Senders& senders = senders_[index];
        worker.handle(Message::greeting, [&senders](auto header, auto /*body*/, Endpoint* from) {
            if (from != nullptr) {
                on_greeting(senders, decoded<ConnectionId>(header), *from);
            }
        });
        worker.handle(Message::fence, [this, &worker](auto header, auto /*body*/, Endpoint* from) {
            if (from != nullptr) {
                on_fence(worker, decoded<ConnectionId>(header), *from);
            }
        });
        worker.handle(Message::notification,
                      [this, &senders](auto header, auto body, Endpoint* from) {
                          on_notification(senders, header, body, from);
                      });
    }
}

void Responder::close()
{
    inbox_.close();
    engine_.announce();
}

void Responder::close_older_than(Sender& sender, std::uint64_t serial)
{
    if (serial > sender.least_serial) {
        sender.least_serial = serial;
        if (const auto older = std::exchange(sender.endpoint, {}).lock()) {
            older->force_close();
        }
    }
}

void Responder::on_greeting(Senders& senders, const ConnectionId& id, Endpoint& from)
{
    Sender& sender = senders[id.origin];
    if (id.serial < sender.least_serial) {
        return from.force_close();
    }
    close_older_than(sender, id.serial);
    sender.endpoint = from.weak_from_this();
}

/// The abandoned connection may be another worker's, and no thread takes two workers' locks.
void Responder::on_fence(Worker& worker, const ConnectionId& id, Endpoint& from)
{
    if (inbox_.is_closed()) {
        return;
    }
    if (id.serial == 0) {
        return from.send(Message::fenced, {});
    }
    engine_.workers()[worker_of(id.origin)].defer(
        [this, &worker, id, asker = from.weak_from_this()] {
            close_older_than(senders_[worker_of(id.origin)][id.origin], id.serial + 1);
            worker.defer([asker] {
                if (const auto endpoint = asker.lock()) {
                    endpoint->send(Message::fenced, {});
                }
            });
        });
}

void Responder::on_notification(Senders& senders, std::string_view header, std::string_view message,
                                Endpoint* from)
{
    const auto incoming = decoded<NotificationHeader>(header);
    Sender& sender = senders[incoming.origin];
    if (sender.is_refused && incoming.is_first == 0) {
        return;
    }
    const auto answer = [&](Receipt::Kind kind) {
        sender.is_refused = kind != Receipt::delivered;
        if (!sender.is_refused) {
            sender.last_delivered = std::max(sender.last_delivered, incoming.number);
        }
        if (from != nullptr) {
            sender.endpoint = from->weak_from_this();
            from->send(Message::receipt, encoded(Receipt{kind, incoming.number}));
        }
    };
    if (incoming.number <= sender.last_delivered) {
        return answer(Receipt::delivered);
    }
    inbox_.put(worker_of(incoming.origin), header.substr(sizeof incoming), message, answer);
    engine_.announce();
}

void Responder::announce_room()
{
    for (std::size_t index = 0; index < senders_.size(); ++index) {
        engine_.workers()[index].defer([&senders = senders_[index]] {
            senders.for_each([](const Sender& sender) {
                if (const auto endpoint = sender.is_refused ? sender.endpoint.lock() : nullptr) {
                    endpoint->send(Message::receipt, encoded(Receipt{Receipt::has_room, 0}));
                }
            });
        });
    }
}

std::vector<Notification> Responder::take_notifications(Clock::time_point deadline)
{
    for (;;) {
        const bool is_in_time =
            engine_.wait([this] { return !inbox_.is_empty() || inbox_.is_closed(); }, deadline, {});
        Inbox::Taken taken = inbox_.take();
        // TCP holds a receipt until the progress call that made it ends, and the application may
        // exit as soon as it has the notification.
        for (const std::size_t index : taken.workers) {
            engine_.workers()[index].wait_for_progress_call();
        }
        if (taken.was_full) {
            announce_room();
        }
        // An empty result only means that another thread took them first, so the wait goes on.
        if (!taken.notifications.empty() || !is_in_time || inbox_.is_closed()) {
            return std::move(taken.notifications);
        }
    }
}

} // namespace weft::agent::detail
