#include "agent/inbox.h"

#include <algorithm>

namespace weft::agent::detail {
namespace {

std::size_t cost_to_keep(std::string_view sender, std::string_view message)
{
    return sender.size() + cost_of(message);
}

auto equal_to(const Notification& wanted)
{
    return [&wanted](const Notification& one) {
        return one.sender == wanted.sender && one.message == wanted.message;
    };
}

} // namespace

Done Inbox::put(std::size_t worker, std::string_view sender, std::string_view message,
                const std::function<void(Receipt::Kind)>& answer)
{
    const std::lock_guard held(mutex_);
    const Key key(sender, message);
    const std::size_t cost = cost_to_keep(sender, message);
    if (is_closed_) {
        answer(Receipt::closed);
    } else if (const auto [first, end] = waiters_.equal_range(key); first != end) {
        answer(Receipt::delivered);
        return end_wait(first);
    } else if (cost > max_pending_notification_bytes - cost_) {
        has_refused_ = true;
        answer(Receipt::full);
    } else {
        workers_.insert(worker);
        notifications_.push_back({std::string(sender), std::string(message)});
        cost_ += cost;
        is_empty_ = is_empty_ && reservations_.contains(key);
        answer(Receipt::delivered);
    }
    return {};
}

bool Inbox::holds(const Notification& wanted) const
{
    const std::lock_guard held(mutex_);
    return std::any_of(notifications_.begin(), notifications_.end(), equal_to(wanted));
}

Inbox::Taken Inbox::take()
{
    const std::lock_guard held(mutex_);
    is_empty_ = true;
    cost_ = 0;
    std::vector<Notification> taken = std::exchange(notifications_, {});
    if (!reservations_.empty()) {
        for (Notification& one : std::exchange(taken, {})) {
            const bool is_left = reservations_.contains(one);
            cost_ += is_left ? cost_to_keep(one.sender, one.message) : 0;
            (is_left ? notifications_ : taken).push_back(std::move(one));
        }
    }
    return {std::move(taken), notifications_.empty() ? std::exchange(workers_, {}) : workers_,
            std::exchange(has_refused_, false)};
}

std::variant<Inbox::Taken, Inbox::Ticket> Inbox::take_or_await(const Notification& wanted,
                                                               const Done& done)
{
    const std::lock_guard held(mutex_);
    const auto found = std::find_if(notifications_.begin(), notifications_.end(), equal_to(wanted));
    if (found == notifications_.end()) {
        const Ticket ticket{++last_ticket_};
        by_ticket_.emplace(ticket.number, waiters_.emplace(wanted, Waiter{ticket, done}));
        return ticket;
    }
    cost_ -= cost_to_keep(wanted.sender, wanted.message);
    notifications_.erase(found);
    note_whether_empty();
    return Taken{{}, workers_, std::exchange(has_refused_, false)};
}

Done Inbox::end_wait(Waiters::iterator waiter)
{
    by_ticket_.erase(waiter->second.ticket.number);
    return std::move(waiters_.extract(waiter).mapped().done);
}

Done Inbox::withdraw(const Ticket& ticket)
{
    const std::lock_guard held(mutex_);
    const auto found = by_ticket_.find(ticket.number);
    return found != by_ticket_.end() ? end_wait(found->second) : nullptr;
}

bool Inbox::note_whether_empty()
{
    const auto is_reserved = [this](const auto& one) { return reservations_.contains(one); };
    return is_empty_ = std::all_of(notifications_.begin(), notifications_.end(), is_reserved);
}

void Inbox::reserve(const Notification& wanted)
{
    const std::lock_guard held(mutex_);
    if (reservations_[wanted]++ == 0) {
        note_whether_empty();
    }
}

bool Inbox::unreserve(const Notification& wanted)
{
    const std::lock_guard held(mutex_);
    if (const auto found = reservations_.find(wanted); --found->second == 0) {
        reservations_.erase(found);
        note_whether_empty();
    }
    return !is_empty_;
}

} // namespace weft::agent::detail
