// One worker's notifications to one peer, each kept until the peer confirms that it has it.
#pragma once

#include "agent/backend.h"
#include "agent/endpoint.h"

#include <list>

namespace weft::agent::detail {

/// Only the holder of its worker's lock calls it. It outlasts endpoints: what one leaves
/// unconfirmed is sent again on the next, and the peer knows a repeat by its number.
class Outbox : NonMovable {
public:
    Outbox(Origin origin, std::string sender, std::string peer);

    /// Sets room aside for a later add(). Throws if there is none.
    void reserve(std::string_view message);
    void release(std::string_view message) { cost_ -= cost_of(message); }

    /// A transfer's notification has a `done`, and is dropped when the transfer fails. A plain
    /// notification has none, and is kept until it is delivered.
    void add(std::uint64_t number, std::string message, Done done);

    /// Sends all that is unconfirmed again, on `endpoint`. With null it stops sending.
    void use(Endpoint* endpoint);
    void on_receipt(const Receipt& receipt);
    /// Fails the transfers, whose notifications the peer may or may not have. It follows use(null).
    void fail_transfers(const std::string& cause);

    std::size_t size() const { return entries_.size(); }
    /// Whether it is so far ahead of its receipts that it may soon refuse more.
    bool is_backlogged() const
    {
        return in_flight_ >= window_ / 2 || cost_ >= max_pending_notification_bytes / 4;
    }

private:
    /// It bounds the requests that UCP holds at both ends, for notifications and for receipts.
    static constexpr std::size_t max_in_flight = 4096;

    struct Entry {
        std::uint64_t number;
        Body message;
        Done done;
    };
    using Entries = std::list<Entry>;

    void send_more();
    void start_over(std::size_t window);
    Entries::iterator end(Entries::iterator entry, const std::optional<Error>& error);
    void fail_transfers(const Error& error);

    const Origin origin_;
    const std::string sender_;
    const std::string peer_;

    Endpoint* endpoint_ = nullptr;
    Entries entries_;
    Entries::iterator unsent_ = entries_.end();
    std::size_t in_flight_ = 0;
    /// How many may be in flight: 0 while the peer's inbox is full, and 1 to ask if it still is.
    std::size_t window_ = max_in_flight;
    bool is_first_ = true;
    std::size_t transfers_ = 0; ///< The entries with a `done`.
    std::size_t cost_ = 0;
};

} // namespace weft::agent::detail
