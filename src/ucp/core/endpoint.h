// This worker's end of a connection to one peer.
#pragma once

#include "ucp/core/counters.h"
#include "ucp/core/profile.h"
#include "ucp/core/request.h"
#include "ucp/proto/credit.h"
#include "ucs/containers/block_pool.h"
#include "uct/base/memory_domain.h"
#include "uct/cm/handshake.h"

namespace weft::ucp {

class WriteGrant;

/// The kinds of list that an endpoint can be in.
struct Attention; ///< The end of a progress call has something to do for it.
struct Readable;  ///< It has stream data that has not been reported.
struct Unfenced;  ///< It has begun one-sided operations since the last fence.

/// One is made for each connection, whichever side began it, and the application's ucp_ep_create
/// either makes one or claims one. Only the worker destroys it, and only between deliveries.
struct Endpoint final : ucp_ep,
                        uct::Sink,
                        Hook<Endpoint>,
                        Hook<Attention>,
                        Hook<Readable>,
                        Hook<Unfenced>,
                        Hook<Starved>,
                        NonMovable {
    using Queue = List<Request, Queued>;

    enum class Holder : std::uint8_t {
        nobody,      ///< A peer connected, and the application has not heard of it.
        borrower,    ///< The application got it as a reply endpoint, and need not close it.
        application, ///< It was created or claimed, and is not closed.
        released     ///< It is closed, but the peer may still be sending through it.
    };

    explicit Endpoint(Worker& owner);
    ~Endpoint();

    static Endpoint& from(ucp_ep_h handle) { return static_cast<Endpoint&>(*handle); }

    /// Until this call, all that is begun on it waits.
    void connect(uct::Connection connection);
    bool is_connecting() const { return profile == nullptr && status == UCS_OK; }

    /// The one by which the application knows this connection. It differs only for the far end of
    /// a worker's connection to itself.
    Endpoint& face();

    /// Ties a request to this endpoint until it finishes.
    void attach(Request& request);
    void detach(Request& request, Status result);

    /// An attached request is now a put or a get that a flush must wait for.
    void count_move(Request& request)
    {
        request.set(Request::moving);
        ++access.moves;
    }

    /// Lets the peer name an attached request in the given messages, and returns its id.
    std::uint64_t expect(Request& request, unsigned messages);
    /// Null unless the id is that of a request here which expects `message`.
    Request* find(std::uint64_t id, Request::Expects message) const;

    /// Runs an attached request's step now, or when it is its turn.
    void submit(Queue& queue, Request& request, Step step);
    /// Runs the steps that were blocked.
    void resume();

    /// Stops all traffic. Requests are finished, and the application told, by attend().
    void fail(Status cause, std::string_view reason = {});
    void fail_on_bad_message(Message message);
    /// Finishes all that is tied to it, but for receives that the peer's GPU is still writing.
    /// Runs callbacks.
    void finish_all(Status result);
    /// Frees what a failed endpoint has no more use for, since its handle may be kept for ever.
    void shed_link();

    // The link's calls, in proto/dispatch.cc.
    void on_message(uct::MessageId message, Bytes data) noexcept override;
    MutableBytes on_bulk(const uct::Bulk& bulk) noexcept override;
    void on_landed(const uct::Bulk& bulk, std::size_t length) noexcept override;
    void on_writable() noexcept override { resume(); }
    void on_error(Status cause) noexcept override { fail(cause); }

    Worker& worker;
    std::unique_ptr<uct::Link> link;
    uct::RingLink* ring = nullptr; ///< The same, if it is one.
    /// What the application began, in order.
    Queue pending;
    /// A contiguous message below this size is eager. 0 while it has no link.
    std::size_t eager_limit = 0;
    Traffic* traffic = nullptr;
    Credit credit;
    Status status = UCS_OK;

    /// Answers to the peer. They pass `pending`, which may be waiting for the peer in its turn.
    Queue replies;
    List<Request::Tie, Active> active;
    Profile* profile = nullptr;
    uct::Mover* mover = nullptr;
    uct::LinkInfo link_info{};

    struct Access {
        bool has_unconfirmed_writes = false;
        /// To hear of a write that was reported complete and then failed.
        bool needs_flush = false;
        bool has_touched_devices = false;   ///< Then not all writes are done in the link's order.
        bool has_unsettled_uploads = false; ///< Of the peer's puts.
        std::size_t reads = 0;    ///< Gets, fetches and flushes that the target has to answer.
        std::size_t moves = 0;    ///< Puts and gets that the mover is working on.
        Status failure = UCS_OK;  ///< For the next flush here.
        Status refusal = UCS_OK;  ///< For the peer's next flush.
        Request* batch = nullptr; ///< The latest, while it is unfinished.
        Traffic* batch_traffic = nullptr;
    } access;

    std::unique_ptr<WriteGrant> write_grant; ///< Once the peer has been asked to write a device.

    struct Loans {
        struct Lent {
            std::uint64_t ticket;
            uct::gpu::Fragment* fragment;
            Request* request;
        };
        /// One of the peer's areas of fragments.
        struct Lender {
            std::uint64_t generation;
            MutableBytes bytes;
            std::shared_ptr<const void> owner;
        };

        std::vector<Lent> lent;
        std::uint64_t last_ticket = 0;
        std::vector<Lender> lenders;
    } loans;

    struct Inflow {
        Request* assembly = nullptr; ///< Where the data of an announced message goes.
        BlockPool::Block staging;    ///< For bulk data that cannot land in place.
        uct::MemoryDomain::Pin pin;  ///< From on_bulk to on_landed, like the next.
        Buffer put_target;
        bool lands_in_place = false;
        bool is_starved = false; ///< There was no memory for staging, so a byte landed in `spill`.
        std::byte spill{};
    } inflow;

    struct Stream {
        List<Parcel> parcels;
        std::size_t consumed = 0; ///< Of the first parcel.
        Queue receives;
    } stream;

    struct Life {
        Holder holder = Holder::nobody;
        bool is_exclusive = false; ///< Client and server: a close at either end ends both.
        bool said_goodbye = false;
        bool heard_goodbye = false;
        bool is_settled = false;      ///< Its failure has been reported.
        bool may_await_link = false;  ///< Its first small send may wait for the handshake.
        Status call_failure = UCS_OK; ///< While it waits to be reported: see Wireup::give_up.
        Request* closing = nullptr;
        std::string failure_reason;
    } life;

    /// What tells why the link is not a better transport's.
    struct Origin {
        std::unique_ptr<const uct::Address> address; ///< The peer's, if this side was given it.
        uct::RouteErrors route_errors;
    } origin;

    std::uint64_t id = 0;
    std::uint64_t face_id = 0;
    std::uint64_t peer = 0; ///< The uid of the peer's worker.
    ucp_err_handling_mode_t error_mode = UCP_ERR_HANDLING_MODE_NONE;
    ucp_err_handler_cb_t on_failure = nullptr;
    void* user_data = nullptr;
    Name name;
    SocketAddress local_address;
    SocketAddress remote_address;

private:
    void drain(Queue& queue);
    bool run(Request& request);
};

} // namespace weft::ucp
