// This worker's side of its traffic with one peer.
#pragma once

#include "ucp/session/counters.h"
#include "ucp/session/credit.h"
#include "ucp/session/ep_config.h"
#include "ucp/session/op.h"

namespace weft::ucp {

/// The kinds of list that a session can be in.
struct Deferred; ///< The end of a progress call has something to do for it.
struct Unfenced; ///< It has begun one-sided operations since the last fence.
struct Parked;   ///< It waits for the service thread to interrupt the worker.

/// One path to the peer.
struct Lane {
    std::unique_ptr<uct::Link> link; ///< Null once the session has failed.
    uct::LinkInfo info;
};

/// What the two sides have agreed on in the handshake.
struct SessionParams {
    std::uint64_t id;
    std::uint64_t epoch;
    std::uint64_t features;
};

/// The layers above a session, which must hear of these without delay. No callback may run.
class SessionOwner {
public:
    virtual void on_session_failed() = 0;
    virtual void on_op_ended() = 0;

protected:
    ~SessionOwner() = default;
};

/// It exists before its lanes and after them, and holds what must not depend on any one of them:
/// the operations, their order and the credit. Messages keep to the first lane.
class Session : public Hook<Deferred>,
                public Hook<Unfenced>,
                public Hook<Parked>,
                public Hook<Starved>,
                NonMovable {
public:
    using Queue = List<SessionOp, Queued>;

    enum class State : std::uint8_t {
        connecting, ///< It has no lane yet, and all that is begun waits.
        up,
        failed, ///< Traffic has stopped. The end of the progress call will end the operations.
        closed  ///< They have been ended, and any that is begun fails at once.
    };

    Session(WorkerBase& of_worker, SessionOwner& its_owner);
    ~Session();

    State state() const { return state_; }
    bool is_connecting() const { return state_ == State::connecting; }
    /// UCS_OK until it fails, and then the cause.
    Status status() const { return status_; }
    const std::string& failure_reason() const { return failure_reason_; }

    /// The first lane brings the session up. The link delivers to `sink` from now on.
    void add_lane(std::unique_ptr<uct::Link> link, uct::Sink& sink, const SessionParams& agreed);
    std::span<const Lane> lanes() const { return lanes_; }
    bool has_connected() const { return !lanes_.empty(); }
    const SessionParams& params() const { return params_; }
    bool has(Feature feature) const
    {
        return (params_.features & static_cast<std::uint64_t>(feature)) != 0;
    }

    /// Changes whenever a lane comes or goes, to a number that no session of the process has had.
    /// So whatever was learnt through a lane is good for as long as the stamp is the same.
    std::uint64_t stamp() const { return stamp_; }
    /// Whether a buffer that the peer promised at `stamp` has been there ever since.
    bool has_kept_promise(std::uint64_t stamp) const
    {
        return stamp == stamp_ && link_->is_peer_open();
    }

    // The first lane. Without one the link has no room, and the pointers are null.
    uct::Link& link() const { return *link_; }
    uct::RingLink* ring() const { return ring_; }
    /// In place of ring(), if the far end is this same worker, and that needs no event to wake it.
    uct::RingLink* loopback() const { return loopback_; }
    uct::Mover* mover() const { return mover_; }
    /// A contiguous message below this size is eager. 0 unless the session is up.
    std::size_t eager_limit() const { return eager_limit_; }
    // These three need a session that has connected.
    const uct::LinkInfo& link_info() const { return lanes_.front().info; }
    EpConfig& config() const { return *config_; }
    Traffic& traffic() const { return *traffic_; }

    /// Advances an operation of the application's now, or when it is its turn.
    void submit(SessionOp& op);
    /// The same for an answer to the peer. These pass the others, which may be waiting for the
    /// peer.
    void submit_reply(SessionOp& op);
    /// Advances the operations that were blocked.
    void resume();
    bool has_pending() const { return !pending_.empty(); }
    /// Has the operations at the front of both queues start staging their device memory.
    void prefetch();

    /// Sends a message if the link has room now.
    [[nodiscard]] bool try_send(Message message, Bytes bytes, uct::Hint hint = uct::Hint::more);
    /// Sends a short message now, or queues a copy. It does nothing once the session has failed.
    /// `is_urgent`: it passes the other replies, which may be waiting for the peer to get it.
    void reply(Message message, Bytes bytes, bool is_urgent = false);
    static constexpr std::size_t max_reply = 24;

    /// Null unless the peer may name an operation by this ID. 0 names the one in `assembly`.
    SessionOp* find(std::uint64_t op_id) const;

    /// Stops all traffic. Operations are ended, and the application told, by deferred work.
    void fail(Status cause, std::string_view reason = {});
    void fail_on_bad_message(Message message);
    /// Ends the active operations of a failed session, which is then closed. Runs callbacks.
    void abort_ops(Status result);
    /// Frees what a closed session has no more use for, since its handle may be kept for ever.
    void drop_lanes();
    /// Makes a closed session a failed one again, so that its failure is reported once more.
    void reopen_failure();
    /// In a forked child: closes it without touching anything that the parent uses.
    void disown();

    WorkerBase& worker;

private:
    /// Stands in before there is a link and after it has gone, so that no caller need check.
    class NoLink final : public uct::Link {
        uct::LinkInfo describe() const override { return {}; }
        void start(uct::Sink& /*sink*/) override {}
        std::byte* reserve(std::size_t /*length*/) noexcept override { return nullptr; }
        Status commit(uct::MessageId, std::size_t, uct::Hint) noexcept override
        {
            return UCS_ERR_NO_RESOURCE;
        }
        Status send_bulk(uct::MessageId, Bytes, Bytes, uct::Hint) override
        {
            return UCS_ERR_NO_RESOURCE;
        }
        Status flush(uct::Completion& /*completion*/) override { return UCS_OK; }
        void close() override {}
        bool is_peer_open() const override { return false; }
    };

    bool end_if_failed(Request& request);
    bool advance(Request& request);
    void drain(Queue& queue);

    // What a short send reads comes first, in one cache line or two.
    uct::RingLink* ring_ = nullptr;
    Queue pending_;
    std::size_t eager_limit_ = 0;
    Traffic* traffic_ = nullptr;
    uct::Link* link_ = &no_link_;
    std::uint64_t stamp_;

public:
    Credit credit;
    SessionOwner& owner;
    const std::uint64_t local_id; ///< In the worker's table. The peer knows it by params().id.
    List<SessionOp, Active> active;
    SessionOp* assembly = nullptr; ///< Takes the rest of a message that came as Form::first.

private:
    State state_ = State::connecting;
    Status status_ = UCS_OK;
    Queue replies_;
    uct::RingLink* loopback_ = nullptr;
    uct::Mover* mover_ = nullptr;
    EpConfig* config_ = nullptr;
    std::vector<Lane> lanes_;
    SessionParams params_{};
    std::string failure_reason_;
    NoLink no_link_;
};

} // namespace weft::ucp
