#include "agent/responder.h"

namespace weft::agent::detail {

/// Whoever gets the waiter out of the inbox ends it.
class Responder::Receive final : public Operation {
public:
    Receive(Inbox& inbox, const Inbox::Ticket& ticket, const std::string& sender)
        : on_loss(std::make_shared<std::function<void()>>(
              [&inbox, ticket, sender] { end(inbox, ticket, loss_of(sender)); })),
          inbox_(inbox), ticket_(ticket)
    {}

    void cancel() noexcept override { end(inbox_, ticket_, cancellation()); }

    const Connection::Watch on_loss;

private:
    static Error loss_of(const std::string& sender)
    {
        return {Errc::disconnected, "cannot receive from agent '" + sender +
                                        "': it has died, closed, restarted or been removed, or is "
                                        "out of reach"};
    }

    static void end(Inbox& inbox, const Inbox::Ticket& ticket, const Error& error)
    {
        if (const Done done = inbox.withdraw(ticket)) {
            done(error);
        }
    }

    Inbox& inbox_;
    const Inbox::Ticket ticket_;
};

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
    const std::size_t worker = worker_of(incoming.origin);
    if (const Done done = inbox_.put(worker, header.substr(sizeof incoming), message, answer)) {
        return engine_.workers()[worker].defer([done] { done({}); }); // The receipt leaves first.
    }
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

void Responder::after_taking(const Inbox::Taken& taken)
{
    // TCP holds a receipt until the progress call that made it ends, and the application may exit
    // as soon as it has the notification.
    for (const std::size_t index : taken.workers) {
        engine_.workers()[index].wait_for_progress_call();
    }
    if (taken.was_full) {
        announce_room();
    }
}

std::shared_ptr<Operation> Responder::receive(const Notification& awaited,
                                              const std::shared_ptr<const Peer>& sender,
                                              Worker& worker, const Done& done)
{
    const auto outcome = inbox_.take_or_await(awaited, done);
    if (const auto* taken = std::get_if<Inbox::Taken>(&outcome)) {
        after_taking(*taken);
        done({});
        return nullptr;
    }
    auto receive =
        std::make_shared<Receive>(inbox_, std::get<Inbox::Ticket>(outcome), sender->name);
    try {
        worker.watch_while(sender, receive->on_loss);
    } catch (const Error&) {
        (*receive->on_loss)();
    }
    return receive;
}

std::shared_ptr<void> Responder::reserve(std::shared_ptr<const Notification> awaited)
{
    inbox_.reserve(*awaited);
    return {this, [awaited = std::move(awaited)](Responder* self) {
                if (self->inbox_.unreserve(*awaited)) {
                    self->engine_.announce();
                }
            }};
}

std::vector<Notification> Responder::take_notifications(Clock::time_point deadline)
{
    for (;;) {
        const bool is_in_time =
            engine_.wait([this] { return !inbox_.is_empty() || inbox_.is_closed(); }, deadline, {});
        Inbox::Taken taken = inbox_.take();
        after_taking(taken);
        // An empty result only means that another thread took them first, so the wait goes on.
        if (!taken.notifications.empty() || !is_in_time || inbox_.is_closed()) {
            return std::move(taken.notifications);
        }
    }
}

} // namespace weft::agent::detail
