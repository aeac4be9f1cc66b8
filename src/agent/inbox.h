// The notifications that have arrived, until the application takes them.
#pragma once

#include "agent/protocol.h"

#include <atomic>
#include <functional>
#include <mutex>
#include <set>

namespace weft::agent::detail {

/// Any thread may call it. Its lock comes after a worker's.
class Inbox : NonMovable {
public:
    /// Keeps the notification if there is room, and tells `answer` the result. Nothing can be taken
    /// meanwhile.
    void put(std::size_t worker, std::string_view sender, std::string_view message,
             const std::function<void(Receipt::Kind)>& answer);

    bool is_empty() const { return is_empty_; }

    struct Taken {
        std::vector<Notification> notifications;
        std::set<std::size_t> workers; ///< The workers that received them.
        bool was_full;                 ///< Some sender waits to be told that there is room.
    };
    Taken take();

    void close() { is_closed_ = true; }
    bool is_closed() const { return is_closed_; }

private:
    std::atomic<bool> is_empty_ = true;
    std::atomic<bool> is_closed_ = false;

    std::mutex mutex_;
    std::vector<Notification> notifications_;
    std::set<std::size_t> workers_;
    std::size_t cost_ = 0;
    bool has_refused_ = false;
};

} // namespace weft::agent::detail
