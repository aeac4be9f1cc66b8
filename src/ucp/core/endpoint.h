// What the application holds of a peer: a session, with its handle and its way of ending.
//
// Closing an endpoint that was made from an address gives up only the handle, since the peer's
// endpoint uses the same connection. The side that closes second, or that never held a handle,
// closes the link.
#pragma once

#include "ucp/rma/target.h"
#include "ucp/stream/stream.h"
#include "uct/cm/handshake.h"

namespace weft::ucp {

class Worker;

/// One is made for each connection, whichever side began it, and the application's ucp_ep_create
/// either makes one or claims one. Only the worker destroys it, and only between deliveries.
class Endpoint final : public ucp_ep, public uct::Sink, public Peer, public Hook<Endpoint> {
public:
    enum class Handle : std::uint8_t {
        unclaimed, ///< A peer connected, and the application has not heard of it.
        for_reply, ///< The application got it as a reply endpoint, and need not close it.
        owned,     ///< It was created or claimed, and is not closed.
        closed     ///< The peer may still be sending through it.
    };

    /// What the application has set.
    struct User {
        ucp_err_handling_mode_t error_mode = UCP_ERR_HANDLING_MODE_NONE;
        ucp_err_handler_cb_t on_failure = nullptr;
        void* data = nullptr;
        Name name;
    };

    /// Who the peer is, and how it was reached.
    struct Origin {
        std::uint64_t peer;            ///< The uid of the peer's worker.
        bool is_client_server = false; ///< Then a close at either end ends both.
        /// At the far end of a worker's connection to itself: the local ID of the near end.
        std::uint64_t user_ep = 0;
        SocketAddress local_address{};
        SocketAddress remote_address{};
        // What tells why the lane is not a better transport's.
        std::shared_ptr<const uct::Address> address{}; ///< The peer's, if this side was given it.
        uct::RouteErrors route_errors{};
    };

    Endpoint(Worker& worker, std::uint64_t peer);
    ~Endpoint();

    static Endpoint& from(ucp_ep_h handle) { return static_cast<Endpoint&>(*handle); }
    static Endpoint& of(const Session& session) { return static_cast<Endpoint&>(session.owner); }
    inline Worker& worker() const;

    /// Until this call, all that is begun on it waits.
    void connect(uct::Connection connection);
    Handle handle() const { return handle_; }
    void set_handle(Handle handle);
    /// Whether a flush of the whole worker has to include it.
    bool may_need_flush() const;

    // How it ends, in lifecycle.cc.
    /// The request finishes with the close. Callbacks may run.
    void close(Request& request, bool by_force);
    /// Closes the link at once, after sending the answers that it was holding back.
    void disconnect();
    /// Takes whatever step is due. It runs callbacks and may destroy the endpoint, so no transport
    /// may be delivering.
    void run_deferred();

    // The link's calls, in dispatch.cc.
    void on_message(uct::MessageId message, Bytes data) noexcept override;
    MutableBytes on_bulk(const uct::Bulk& bulk) noexcept override;
    void on_landed(const uct::Bulk& bulk, std::size_t length) noexcept override;
    uct::Placement place(const uct::Bulk& bulk) noexcept override;
    void on_placed(const uct::Bulk& bulk, std::size_t length) noexcept override;
    void on_writable() noexcept override { session.resume(); }
    void on_error(Status cause) noexcept override { session.fail(cause); }

    Stream stream;
    User user;
    Origin origin;

private:
    /// The one by which the application knows this connection.
    Endpoint& user_ep();
    ucp_ep_h reply_ep() override;
    void on_session_failed() override;
    void on_op_ended() override;

    void handle_message(uct::MessageId id, Bytes data) noexcept;
    void match_or_keep(ucp_tag_t tag, Bytes payload) noexcept;
    bool dispatch(uct::MessageId id, Bytes data);
    bool on_envelope(uct::MessageId id, Bytes data);

    bool has_applications_work();
    bool is_only_for_reply() const;
    void continue_closing();
    void finish_closing();
    void abort_ops(Status result);
    void end_stream_receives(Status result);
    void log_failure();
    void report_failure();
    void keep_for_a_while();

    RmaTarget target_{session};
    BulkLanding landing_;
    std::unique_ptr<Placements> placements_; ///< From the first, until the lanes are dropped.
    std::optional<std::byte> spill_; ///< Where a bulk message lands when there is no memory for it.
    Handle handle_ = Handle::unclaimed;
    bool said_goodbye_ = false;
    bool heard_goodbye_ = false;
    Request* closing_ = nullptr;
};

} // namespace weft::ucp
