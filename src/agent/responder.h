// The side of a connection that answers: it takes notifications, and ends abandoned connections.
#pragma once

#include "agent/engine.h"
#include "agent/inbox.h"

namespace weft::agent::detail {

class Responder : NonMovable {
public:
    explicit Responder(Engine& engine);

    /// Waits until `deadline` for the first. Any thread may call it.
    std::vector<Notification> take_notifications(Clock::time_point deadline);
    /// Takes one such notification, now or when it comes, and then calls `done`. Meanwhile
    /// `worker` watches the sender. The result is null if it has ended already.
    std::shared_ptr<Operation> receive(const Notification& awaited,
                                       const std::shared_ptr<const Peer>& sender, Worker& worker,
                                       const Done& done);
    /// While the result lives, take_notifications() leaves such notifications.
    std::shared_ptr<void> reserve(std::shared_ptr<const Notification> awaited);
    const Inbox& inbox() const { return inbox_; }

    /// From now on notifications are refused, and the agent does not answer for its name.
    void close();

private:
    class Receive;

    /// What is known of an Origin. It outlasts connections, since a new one may resend
    /// notifications.
    struct Sender {
        std::uint64_t least_serial = 0; ///< Its connections below this are abandoned.
        std::weak_ptr<Endpoint> endpoint;
        std::uint64_t last_delivered = 0;
        bool is_refused = false;
    };
    using Senders = RecentMap<Origin, Sender>;

    std::size_t worker_of(const Origin& origin) const { return origin.worker % senders_.size(); }
    static void close_older_than(Sender& sender, std::uint64_t serial);

    static void on_greeting(Senders& senders, const ConnectionId& id, Endpoint& from);
    void on_fence(Worker& worker, const ConnectionId& id, Endpoint& from);
    void on_notification(Senders& senders, std::string_view header, std::string_view message,
                         Endpoint* from);
    void announce_room();
    void after_taking(const Inbox::Taken& taken);

    Engine& engine_;
    Inbox inbox_;
    /// For each worker, whose lock guards it. An Origin always connects to the same one.
    std::vector<Senders> senders_;
};

} // namespace weft::agent::detail
