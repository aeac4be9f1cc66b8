// The UCX back end: one worker's endpoint to one peer, and the transfers that pass through it.
#pragma once

#include "agent/plan.h"

#include <deque>
#include <list>

namespace weft::agent::detail {

/// The ids of the agent's active messages.
enum class Message : unsigned {
    notification, ///< The header is the sender's name.
    nudge,        ///< It only wakes the peer, which can then help with a copy.
    hello,        ///< The metadata of an agent that has connected to a listener.
    welcome       ///< The listener's metadata; or, with a header, why it refuses.
};

/// Sends a copy of `body`. `on_sent` runs exactly once, in this call or in the worker's progress.
void send_message(ucp_ep_h endpoint, Message id, std::string_view header, std::string body,
                  std::function<void(ucs_status_t)> on_sent);

/// One run of a plan between memories.
struct Passage {
    std::shared_ptr<const Plan> plan;
    std::optional<std::string> notification;
    Done done;
    std::atomic<bool> is_canceled = false;

    // The connection's own.
    enum class Stage { issuing, landing, notifying };
    Stage stage = Stage::issuing;
    std::size_t next_slice = 0;
    std::size_t requests = 0; ///< That UCP has yet to complete.
    std::uint64_t bytes_in_flight = 0;
    std::optional<Error> error = {};
};

/// Only the holder of its worker's lock calls it.
///
/// Passages take turns, and each ends its turn with a flush. A flush reports whatever has failed
/// on the endpoint since the last, so this is what keeps one from hearing of another's failure.
class Connection : Pinned {
public:
    Connection(ucp_worker_h worker, unsigned index, std::shared_ptr<const Peer> peer,
               std::string sender);
    /// Fails the passages that are left.
    ~Connection();

    void submit(std::shared_ptr<Passage> passage);
    void notify(std::string message);

    /// Issues what can be issued, and ends what is over. Returns whether it did anything.
    bool advance();
    /// Ends the canceled passages that have not begun, and frees the keys to regions that are gone.
    void sweep();

    ucp_ep_h endpoint() const { return endpoint_.get(); }
    bool is_broken() const { return status_ != UCS_OK || peer_->is_gone; }
    bool is_idle() const { return waiting_.empty() && ending_.empty() && unsent_ == 0; }
    /// Whether advance() has more to do, with no event to announce it.
    bool has_work() const;

    /// Lets the notifications that have been sent leave. The result is that of ucp_ep_close_nbx().
    ucs_status_ptr_t close();

private:
    struct Key {
        std::shared_ptr<const Area> area;
        std::unique_ptr<ucp_rkey, void (*)(ucp_rkey_h)> handle;
    };
    struct Flight;

    ucp_rkey_h key_to(const Plan& plan, const Area& area);
    bool take_turn(Passage& passage);
    bool issue(Passage& passage);
    void flush(Passage& passage);
    bool conclude(Passage& passage);
    bool end_finished();

    const std::shared_ptr<const Peer> peer_;
    const std::string sender_;
    ucs_status_t status_ = UCS_OK;
    std::size_t unsent_ = 0;
    std::deque<std::shared_ptr<Passage>> waiting_; ///< It is the first one's turn.
    std::list<std::shared_ptr<Passage>> ending_;
    Endpoint endpoint_;
    std::map<const Area*, Key> keys_;
};

} // namespace weft::agent::detail
