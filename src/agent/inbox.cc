#include "agent/inbox.h"

namespace weft::agent::detail {

void Inbox::put(std::size_t worker, std::string_view sender, std::string_view message,
                const std::function<void(Receipt::Kind)>& answer)
{
    const std::lock_guard held(mutex_);
    const std::size_t cost = sender.size() + cost_of(message);
    if (is_closed_) {
        answer(Receipt::closed);
    } else if (cost > max_pending_notification_bytes - cost_) {
        has_refused_ = true;
        answer(Receipt::full);
    } else {
        workers_.insert(worker);
        notifications_.push_back({std::string(sender), std::string(message)});
        cost_ += cost;
        is_empty_ = false;
        answer(Receipt::delivered);
    }
}

Inbox::Taken Inbox::take()
{
    const std::lock_guard held(mutex_);
    is_empty_ = true;
    cost_ = 0;
    return {std::exchange(notifications_, {}), std::exchange(workers_, {}),
            std::exchange(has_refused_, false)};
}

} // namespace weft::agent::detail
