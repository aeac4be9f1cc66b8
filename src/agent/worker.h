// A UCP worker, its lock and its connections.
#pragma once

#include "agent/connection.h"
#include "ucs/os/events.h"

#include <mutex>

namespace weft::agent::detail {

/// Any thread may call it. Its lock comes before all others of the agent.
class Worker : NonMovable {
public:
    /// `from` is null if the endpoint that the message came by has been closed.
    using Handler =
        std::function<void(std::string_view header, std::string_view body, Endpoint* from)>;

    /// It signals `wakeup` when it is armed and is given work.
    Worker(Context context, unsigned index, const Identity& agent, const EventFd& wakeup,
           AbandonedWrites& abandoned);

    unsigned index() const { return index_; }
    const std::string& address() const { return address_; }
    int fd() const { return fd_; }

    /// Runs `work` under the lock. Throws if the worker is closed.
    void with_lock(const std::function<void(ucp_worker_h)>& work);
    /// Runs `task` under the lock, in a later progress call. It may be called under any lock.
    void defer(std::function<void()> task);
    /// The handler runs under the lock. If it throws, the message's endpoint is closed.
    void handle(Message id, Handler handler);
    /// For the holder of the lock, while the worker is open.
    Endpoints& endpoints() { return shared_->endpoints; }

    /// `done` is called under the lock, perhaps within this call.
    std::shared_ptr<Operation> start(std::shared_ptr<const Plan> plan,
                                     std::optional<std::string> notification, Done done);
    void notify(const std::shared_ptr<const Peer>& peer, std::string message);
    /// Connection::probe() and Connection::watch(), whose callbacks are deferred.
    void probe(const std::shared_ptr<const Peer>& peer, std::function<void(bool is_alive)> report);
    void watch(const std::shared_ptr<const Peer>& peer, std::function<void()> on_loss);
    /// Connection::watch_while(). `on_loss` runs under the lock, perhaps within this call.
    void watch_while(const std::shared_ptr<const Peer>& peer, const Connection::Watch& on_loss);
    /// None while the endpoint is still connecting.
    std::optional<std::string> explain(const std::shared_ptr<const Peer>& peer, Op op, Kind local,
                                       Kind remote);
    /// Fails the transfers with the peer. The next one connects anew.
    void reset_connection(const Peer& peer);
    /// Has a later progress call look for peers and regions that are gone.
    void ask_for_sweep();

    /// As weft_worker_prepare_stream and weft_enqueue_task. The second does not take the lock.
    ucs_status_t prepare_stream(void* stream);
    ucs_status_t enqueue(const weft_task_t& task, void* stream, int& is_captured);

    /// Returns whether there was anything to do. It gives way to a thread that has the lock.
    bool progress();
    /// Waits for the end of any progress call that another thread is making.
    void wait_for_progress_call() { const std::lock_guard held(mutex_); }
    /// False if there is work to progress first.
    bool arm();

    // The steps of closing.
    void retry_notifications();
    /// Whether a message has yet to leave, or a notification to be confirmed.
    bool has_unconfirmed();
    /// Closes all connections. The result owns the UCP worker, so the caller chooses where to wait
    /// for its destruction.
    std::shared_ptr<void> close();

    /// While a thread of the application polls the worker, the progress thread leaves it alone.
    void note_polled(Clock::time_point now) { polled_at_.store(now, std::memory_order_relaxed); }
    Clock::time_point last_polled() const { return polled_at_.load(std::memory_order_relaxed); }

private:
    class RunHandle;
    struct HandlerEntry {
        Worker& worker;
        Handler handler;
    };

    static ucs_status_t deliver(void* entry, const void* header, std::size_t header_length,
                                void* data, std::size_t length, const ucp_am_recv_param_t* param);

    void wake_sleeper();
    void require_open() const;
    Connection& connection_to(const std::shared_ptr<const Peer>& peer);
    bool progress_locked();
    bool run_deferred();
    bool advance_connections();

    const unsigned index_;
    const std::string agent_name_;
    const EventFd& wakeup_;
    std::string address_;
    int fd_ = -1;
    std::weak_ptr<ucp_worker> for_enqueuing_; ///< That may wait, and close() does not wait for it.
    std::atomic<bool> is_armed_ = false;
    std::atomic<bool> needs_sweep_ = false;
    std::atomic<Clock::time_point> polled_at_{};

    std::mutex deferred_mutex_;
    std::vector<std::function<void()>> deferred_;
    std::atomic<bool> has_deferred_ = false;

    std::recursive_mutex mutex_; ///< Guards what follows. Deferred tasks take it again.
    Context context_;
    std::list<HandlerEntry> handlers_;
    std::shared_ptr<ucp_worker> worker_;
    std::optional<Connection::Shared> shared_;
    std::map<const Peer*, Connection> connections_;
};

} // namespace weft::agent::detail
