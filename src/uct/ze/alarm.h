// Level Zero calls nobody back, so it takes a thread to turn an event into a wake-up.
#pragma once

#include "ucs/base/non_movable.h"
#include "uct/ze/loader.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace weft::uct::ze {

/// Only a queue whose worker sleeps has one.
class Alarm : NonMovable {
public:
    Alarm();
    ~Alarm();

    /// Has the eventfd written once the event is signalled, or the GPU has failed.
    void set(ze_event_handle_t event, int eventfd);
    /// Writes the eventfds of the signalled events. Call it before a reset, or a signal is lost.
    void ring_due();
    /// Writes every eventfd. It is for a drained queue, whose events may never be signalled.
    void ring_all();

private:
    struct WakeUp {
        ze_event_handle_t event;
        int eventfd;
    };

    void run();
    void ring(bool is_all_due);

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<WakeUp> wake_ups_;
    bool is_ending_ = false;
    std::thread thread_;
};

} // namespace weft::uct::ze
