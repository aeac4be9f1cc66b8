#include "agent/outbox.h"

namespace weft::agent::detail {
namespace {

constexpr std::size_t limit_in_mib = max_pending_notification_bytes >> 20;

} // namespace

Outbox::Outbox(Origin origin, std::string sender, std::string peer)
    : origin_(origin), sender_(std::move(sender)), peer_(std::move(peer))
{}

void Outbox::reserve(std::string_view message)
{
    if (cost_of(message) > max_pending_notification_bytes - cost_) {
        throw Error(
            Errc::no_space,
            format("cannot notify agent '%s': %zu MiB of notifications already wait for it; "
                   "it must make progress, and take those that it has",
                   peer_.c_str(), limit_in_mib));
    }
    cost_ += cost_of(message);
}

void Outbox::add(std::uint64_t number, std::string message, Done done)
{
    const bool is_transfer = done != nullptr;
    entries_.push_back({number, body_of(std::move(message)), std::move(done)});
    if (unsent_ == entries_.end()) {
        --unsent_;
    }
    if (is_transfer) {
        ++transfers_;
        window_ = std::max<std::size_t>(window_, 1); // A transfer needs its answer now.
    }
    send_more();
}

void Outbox::send_more()
{
    for (; endpoint_ != nullptr && unsent_ != entries_.end() && in_flight_ < window_;
         ++in_flight_) {
        const Entry& entry = *unsent_++;
        const NotificationHeader header{origin_, entry.number, std::exchange(is_first_, false)};
        endpoint_->send(Message::notification, encoded(header) + sender_, entry.message);
    }
}

void Outbox::start_over(std::size_t window)
{
    unsent_ = entries_.begin();
    in_flight_ = 0;
    window_ = window;
    is_first_ = true;
}

void Outbox::use(Endpoint* endpoint)
{
    endpoint_ = endpoint;
    start_over(max_in_flight);
    send_more();
}

Outbox::Entries::iterator Outbox::end(Entries::iterator entry, const std::optional<Error>& error)
{
    release(*entry->message);
    const Done done = std::move(entry->done);
    const auto next = entries_.erase(entry);
    if (done) {
        --transfers_;
        done(error);
    }
    return next;
}

void Outbox::on_receipt(const Receipt& receipt)
{
    switch (receipt.kind) {
    case Receipt::delivered:
        for (; in_flight_ != 0 && entries_.front().number <= receipt.number; --in_flight_) {
            end(entries_.begin(), {});
        }
        window_ = max_in_flight;
        break;
    case Receipt::has_room:
        window_ = max_in_flight;
        break;
    case Receipt::full:
        fail_transfers(Error(Errc::no_space,
                             format("the transfer's bytes are in place, but agent '%s' refuses its "
                                    "notification: it has %zu MiB of them that it must take first",
                                    peer_.c_str(), limit_in_mib)));
        start_over(0);
        break;
    case Receipt::closed:
        while (!entries_.empty()) {
            end(entries_.begin(),
                Error(Errc::disconnected, "cannot notify agent '" + peer_ + "': it is closed"));
        }
        start_over(max_in_flight);
        break;
    }
    send_more();
}

/// It searches from the newest, so that a backlog of other notifications is passed only once.
void Outbox::fail_transfers(const Error& error)
{
    for (auto entry = entries_.end(); transfers_ != 0;) {
        if ((--entry)->done) {
            entry = end(entry, error);
        }
    }
    unsent_ = entries_.begin();
}

void Outbox::fail_transfers(const std::string& cause)
{
    fail_transfers(Error(Errc::disconnected, "the transfer's bytes are in place, but its "
                                             "notification may not have arrived: " +
                                                 cause));
}

} // namespace weft::agent::detail
