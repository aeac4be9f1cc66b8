// The UCX back end: one worker's connection to one peer, and the transfers that run on it.
#pragma once

#include "agent/abandoned_writes.h"
#include "agent/outbox.h"
#include "agent/plan.h"

namespace weft::agent::detail {

class Connection;

/// One post of a transfer whose sides are both memory.
struct TransferRun {
    std::shared_ptr<const Plan> plan;
    std::optional<std::string> notification;
    Done done;
    std::atomic<bool> is_canceled = false;

    // Only the connection touches these.
    using Queue = std::list<std::shared_ptr<TransferRun>>;
    Connection* waits_in = nullptr; ///< Null once the run has begun.
    Queue::iterator position = {};
    std::size_t next_slice = 0;
    std::size_t requests = 0; ///< Those that UCP has yet to complete.
    std::uint64_t bytes_in_flight = 0;
    std::uint64_t window = 0; ///< The most that may be in flight.
    std::optional<Error> error = {};
};

/// Only the holder of its worker's lock calls it. It opens an endpoint when it needs one, and
/// another after that has broken.
///
/// Runs are issued one at a time, each followed by a flush. A flush reports every failure on the
/// endpoint since the previous flush, so interleaved runs would see each other's failures.
/// A run with a notification then waits in the outbox for the peer's receipt.
class Connection final : Endpoint::User, NonMovable {
public:
    /// What the connections of one worker share.
    struct Shared {
        Shared(Origin own, std::string name, AbandonedWrites& writes, ucp_worker_h worker)
            : origin(own), agent_name(std::move(name)), abandoned(writes), endpoints(worker)
        {}

        const Origin origin;
        const std::string agent_name;
        AbandonedWrites& abandoned;
        Endpoints endpoints;
        std::uint64_t last_number = 0;   ///< Numbers both endpoints and notifications.
        std::vector<Connection*> active; ///< Those that need advance().
    };

    Connection(Shared& shared, std::shared_ptr<const Peer> peer);
    /// Fails the runs that are left.
    ~Connection();

    const Peer& peer() const { return *peer_; }

    void submit(std::shared_ptr<TransferRun> run);
    /// Ends a canceled run that has not begun.
    void withdraw(TransferRun& run);
    void notify(std::string message);
    /// Tells `report` whether the peer lives, once it has answered or cannot be reached.
    void probe(std::function<void(bool is_alive)> report);
    /// Stays connected, and calls `on_loss` if that becomes impossible.
    void watch(std::function<void()> on_loss);
    /// The same for any number of watchers, each for as long as it keeps its function alive.
    using Watch = std::shared_ptr<const std::function<void()>>;
    void watch_while(const Watch& on_loss);
    /// The endpoint, or null while it is still connecting.
    ucp_ep_h connected_endpoint();

    /// Fails the transfers, and closes the endpoint.
    void reset();
    /// Frees the keys to regions that are gone. If the peer itself is gone, it calls reset().
    void sweep();

    /// Issues what can be issued, and ends what is over. Returns whether it did anything.
    bool advance();
    /// Whether advance() has more to do, with no event to announce it.
    bool has_work() const;
    /// Whether advance() is still needed. If not, the caller removes it from `Shared::active`.
    bool stays_active();
    bool is_over() const { return peer_->is_gone && !endpoint_; }

    bool awaits_receipts() const { return outbox_.is_backlogged(); }
    /// The notifications that are on their way, which excludes those for a peer out of reach.
    std::size_t unconfirmed() const { return endpoint_ ? outbox_.size() : 0; }
    /// Tries once more to deliver what a peer out of reach has left in the outbox.
    void retry_notifications();

private:
    struct Key {
        std::shared_ptr<const RegionRecord> record;
        std::unique_ptr<ucp_rkey, void (*)(ucp_rkey_h)> handle;
    };
    struct UcpRequest;

    void on_message(Message id, std::string_view header, std::string_view body) override;
    void on_end() override;

    void activate();
    bool is_usable() const { return endpoint_ && endpoint_->status() == UCS_OK; }
    bool is_watched();
    void open();
    void send_fence(const ConnectionId& fenced);
    void fail_runs(ucs_status_t cause);
    void fail_waiters(ucs_status_t cause);
    void disconnect(ucs_status_t cause);
    void reconnect(ucs_status_t cause);
    void give_up(ucs_status_t cause);

    bool is_fenced();
    ucp_rkey_h key_to(const RegionRecord& record);
    std::uint64_t window_for(const Plan& plan);
    bool issue_more(TransferRun& run);
    bool issue(TransferRun& run);
    void end(TransferRun& run);
    bool end_finished();

    Shared& shared_;
    const std::shared_ptr<const Peer> peer_;
    bool is_active_ = false;

    TransferRun::Queue waiting_; ///< The first is being issued.
    TransferRun::Queue ending_;  ///< Fully issued, and waiting for UCP to complete them.
    Outbox outbox_;
    std::vector<std::function<void(bool)>> probes_;
    std::function<void()> on_loss_;
    std::vector<Watch::weak_type> watches_;
    unsigned reconnects_ = 0;                ///< Since the peer last answered.
    ucs_status_t delivery_failure_ = UCS_OK; ///< Why notifications were left in the outbox.

    // The present endpoint.
    std::shared_ptr<Endpoint> endpoint_;
    std::uint64_t serial_ = 0;
    bool is_connected_ = false;
    std::optional<bool> joins_devices_; ///< Whether a GPU does its copies of vram, once asked.
    std::map<const RegionRecord*, Key> keys_;
    std::uint64_t regions_gone_ = 0; ///< As of the last sweep.

    std::size_t open_fences_ = 0; ///< Sent on this endpoint, and not yet answered.
    std::uint64_t abandoned_version_ = 0;
    AbandonedWrites::Serials requested_; ///< What the peer has been asked to fence.
    AbandonedWrites::Serials fenced_;    ///< What the peer has confirmed.
};

} // namespace weft::agent::detail
