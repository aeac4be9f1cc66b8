// The agent's workers, and who drives them: the progress thread, or the threads that wait.
#pragma once

#include "agent/worker.h"

#include <condition_variable>
#include <deque>
#include <set>
#include <thread>

namespace weft::agent::detail {

class Engine : NonMovable {
public:
    Engine(const Context& context, const Identity& agent, const Options& options);
    ~Engine() { stop(); }

    /// Starts the progress thread, if there is to be one.
    void start();
    /// Gives the peers until `deadline` to confirm the notifications that they have been sent.
    void flush(Clock::time_point deadline);
    /// Ends the progress thread, and closes the workers. It waits for UCP only until `deadline`.
    void close(Clock::time_point deadline);

    std::deque<Worker>& workers() { return workers_; }
    std::vector<std::string> addresses() const;
    /// The one named, or else the calling thread's. Throws for a bad id.
    Worker& worker_for(std::optional<unsigned> id);

    /// Has every worker drop the peers and regions that are gone.
    void ask_for_sweep();

    /// Readies every worker for a stream, since a peer's bytes may come to any while that waits.
    /// It skips a stream that it remembers with the same `device`, unless `is_forced`.
    ucs_status_t prepare_stream(void* stream, std::uint64_t device, bool is_forced);

    /// Which progress can end a wait.
    struct WaitTarget {
        Worker* worker = nullptr; ///< The one to drive. By default, all.
        bool is_storage = false;  ///< A back end has its own threads, so polling is no use.
    };

    /// Makes progress without sleeping. Returns whether there was anything to do.
    bool drive(WaitTarget target);
    /// A thread that polls in a tight loop keeps `worker` while it makes and posts long lists.
    static void renew_claim(Worker& worker);
    /// False if `deadline` came first. Whoever makes `is_over` true must then call announce().
    bool wait(const std::function<bool()>& is_over, Clock::time_point deadline, WaitTarget target);
    /// The same for a condition that nobody announces, or that takes a worker's lock.
    bool poll_until(const std::function<bool()>& is_over, Clock::time_point deadline);
    /// Wakes those who wait, and the event loop.
    void announce();

    bool arm_event_loop();
    int event_fd() const { return events_.fd(); }

private:
    bool drive(WaitTarget target, bool claims_workers);
    void run();
    void sleep_in_thread();
    void hand_over();
    bool arm_workers();
    void sleep_beside_thread(const std::function<bool()>& is_over, Clock::time_point deadline);
    void sleep_alone(const std::function<bool()>& is_over, Clock::time_point deadline);
    void stop();

    const bool has_thread_;
    EventFd work_wakeup_; ///< For whoever sleeps on the workers.
    EventFd loop_wakeup_; ///< For the event loop.
    Epoll events_;
    AbandonedWrites abandoned_;
    std::deque<Worker> workers_;
    std::atomic<bool> is_loop_armed_ = false;
    std::atomic<bool> is_sleep_partial_ = false; ///< Its sleep leaves out a worker that is polled.
    std::atomic<bool> is_stopping_ = false;
    std::atomic<unsigned> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable announced_;
    std::mutex streams_mutex_;
    std::set<std::pair<void*, std::uint64_t>> prepared_streams_;
    std::jthread thread_;
};

} // namespace weft::agent::detail
