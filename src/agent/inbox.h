// The notifications that have arrived, until the application or a receive takes them.
#pragma once

#include "agent/backend.h"
#include "agent/protocol.h"

#include <atomic>
#include <functional>
#include <mutex>
#include <set>
#include <variant>

namespace weft::agent::detail {

/// Any thread may call it. Its lock comes after a worker's.
class Inbox : NonMovable {
public:
    /// Keeps the notification if there is room, and tells `answer` the result. Nothing can be taken
    /// meanwhile. If a receive was waiting for it, that has it, and the caller gets its Done.
    Done put(std::size_t worker, std::string_view sender, std::string_view message,
             const std::function<void(Receipt::Kind)>& answer);

    /// Whether take() would find nothing.
    bool is_empty() const { return is_empty_; }
    bool holds(const Notification& wanted) const;

    struct Taken {
        std::vector<Notification> notifications;
        std::set<std::size_t> workers; ///< The workers that received them.
        bool was_full;                 ///< Some sender waits to be told that there is room.
    };
    /// All but those that are reserved.
    Taken take();

    /// Names a receive that waits.
    struct Ticket {
        std::uint64_t number;
    };
    /// Takes the oldest such notification, or else keeps `done` for put(). Receives of equal
    /// notifications are served in order.
    std::variant<Taken, Ticket> take_or_await(const Notification& wanted, const Done& done);
    /// The receive's Done, or null if it waits no longer.
    Done withdraw(const Ticket& ticket);

    /// These nest. unreserve() returns whether take() would now find something.
    void reserve(const Notification& wanted);
    bool unreserve(const Notification& wanted);

    void close() { is_closed_ = true; }
    bool is_closed() const { return is_closed_; }

private:
    using Key = std::pair<std::string_view, std::string_view>; ///< The sender and the message.
    struct ByKey {
        using is_transparent = void;
        static Key key_of(const Key& key) { return key; }
        static Key key_of(const Notification& one) { return {one.sender, one.message}; }
        bool operator()(const auto& a, const auto& b) const { return key_of(a) < key_of(b); }
    };
    struct Waiter {
        Ticket ticket;
        Done done;
    };
    using Waiters = std::multimap<Notification, Waiter, ByKey>;

    Done end_wait(Waiters::iterator waiter);
    bool note_whether_empty();

    std::atomic<bool> is_empty_ = true;
    std::atomic<bool> is_closed_ = false;

    mutable std::mutex mutex_;
    std::vector<Notification> notifications_;
    std::set<std::size_t> workers_;
    std::size_t cost_ = 0;
    bool has_refused_ = false;

    std::map<Notification, std::size_t, ByKey> reservations_;
    Waiters waiters_;
    std::map<std::uint64_t, Waiters::iterator> by_ticket_;
    std::uint64_t last_ticket_ = 0;
};

} // namespace weft::agent::detail
