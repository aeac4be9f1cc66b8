// The UCX back end: one worker's way to one peer, and the transfers that pass through it.
#pragma once

#include "agent/abandoned_writes.h"
#include "agent/outbox.h"
#include "agent/plan.h"

namespace weft::agent::detail {

class Connection;

/// One run of a plan between memories.
struct Passage {
    std::shared_ptr<const Plan> plan;
    std::optional<std::string> notification;
    Done done;
    std::atomic<bool> is_canceled = false;

    // The connection's own.
    using Queue = std::list<std::shared_ptr<Passage>>;
    Connection* waits_in = nullptr; ///< Until it begins.
    Queue::iterator position = {};
    std::size_t next_slice = 0;
    std::size_t requests = 0; ///< That UCP has yet to complete.
    std::uint64_t bytes_in_flight = 0;
    std::optional<Error> error = {};
};

/// Only the holder of its worker's lock calls it. It opens an endpoint when it needs one, and
/// another after that has broken.
///
/// Passages take turns, and each ends its turn with a flush. A flush reports whatever has failed
/// on the endpoint since the last, so this is what keeps one from hearing of another's failure.
/// A passage with a notification then waits in the outbox for the peer's receipt.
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
        std::uint64_t last_number = 0;   ///< Of the endpoints' serials and the notifications.
        std::vector<Connection*> active; ///< Those that need advance().
    };

    Connection(Shared& shared, std::shared_ptr<const Peer> peer);
    /// Fails the passages that are left.
    ~Connection();

    const Peer& peer() const { return *peer_; }

    void submit(std::shared_ptr<Passage> passage);
    /// Ends a canceled passage that has not begun.
    void withdraw(Passage& passage);
    void notify(std::string message);
    /// Tells `report` whether the peer lives, once it has answered or cannot be reached.
    void probe(std::function<void(bool is_alive)> report);
    /// Stays connected, and calls `on_loss` if that becomes impossible.
    void watch(std::function<void()> on_loss);
    /// The endpoint, or null while it is still connecting.
    ucp_ep_h connected_endpoint();

    /// Fails the transfers, and closes the endpoint.
    void cut();
    /// Frees the keys to regions that are gone, and cuts a peer that is.
    void sweep();

    /// Issues what can be issued, and ends what is over. Returns whether it did anything.
    bool advance();
    /// Whether advance() has more to do, with no event to announce it.
    bool has_work() const;
    /// Says whether it has to stay among the active. If not, the caller takes it out.
    bool stays_active();
    bool is_over() const { return peer_->is_gone && !endpoint_; }

    bool awaits_receipts() const { return outbox_.is_backlogged(); }
    /// The notifications that are on their way, which excludes those for a peer out of reach.
    std::size_t unconfirmed() const { return endpoint_ ? outbox_.size() : 0; }
    /// Tries once more to deliver what a peer out of reach has left in the outbox.
    void retry_notifications();

private:
    struct Key {
        std::shared_ptr<const Area> area;
        std::unique_ptr<ucp_rkey, void (*)(ucp_rkey_h)> handle;
    };
    struct Flight;

    void on_message(Message id, std::string_view header, std::string_view body) override;
    void on_end() override;

    void activate();
    bool is_usable() const { return endpoint_ && endpoint_->status() == UCS_OK; }
    void open();
    void ask(const ConnectionId& fenced);
    void fail_passages(ucs_status_t cause);
    void fail_waiters(ucs_status_t cause);
    void disconnect(ucs_status_t cause);
    void reconnect(ucs_status_t cause);
    void give_up(ucs_status_t cause);

    bool is_fenced();
    ucp_rkey_h key_to(const Area& area);
    bool take_turn(Passage& passage);
    bool issue(Passage& passage);
    void end(Passage& passage);
    bool end_finished();

    Shared& shared_;
    const std::shared_ptr<const Peer> peer_;
    bool is_active_ = false;

    Passage::Queue waiting_; ///< It is the first one's turn.
    Passage::Queue ending_;
    Outbox outbox_;
    std::vector<std::function<void(bool)>> probes_;
    std::function<void()> on_loss_;
    unsigned reconnects_ = 0;          ///< Since the peer last answered.
    ucs_status_t unreported_ = UCS_OK; ///< Why notifications were left in the outbox.

    // The present endpoint.
    std::shared_ptr<Endpoint> endpoint_;
    std::uint64_t serial_ = 0;
    bool is_connected_ = false;
    std::map<const Area*, Key> keys_;
    std::uint64_t regions_gone_ = 0; ///< As of the last sweep.

    std::size_t questions_ = 0; ///< Fences that the endpoint has sent, and that have no answer yet.
    std::uint64_t abandoned_version_ = 0;
    AbandonedWrites::Serials asked_;  ///< What those questions fence.
    AbandonedWrites::Serials fenced_; ///< What the peer has confirmed.
};

} // namespace weft::agent::detail
