#include "uct/ib/common/rdmacm.h"

#include "ucs/os/fork.h"
#include "ucs/os/hash.h"
#include "ucs/os/log.h"
#include "uct/ib/common/library.h"

#include <unistd.h>

#include <list>
#include <optional>

namespace weft::uct::ib {
namespace {

constexpr const char* device = "librdmacm";
constexpr int resolution_ms = 2000;
constexpr int backlog = 128;

const RdmaCm& cm()
{
    return loaded<RdmaCm>();
}

void check(int result, const char* action)
{
    if (result != 0) {
        throw verbs_error(action, device);
    }
}

sockaddr* raw(const SocketAddress& address)
{
    return const_cast<sockaddr*>(address.get()); // The calls only read it.
}

/// What the context of a connection identifier points to.
class EventHandler : NonMovable {
public:
    virtual void on_event(rdma_cm_event_type event, rdma_cm_id* id) = 0;

protected:
    ~EventHandler() = default;
};

class RdmacmBootstrap;

/// Copies between a Unix socket and a queue pair, one chunk at a time each way.
class CmStream final : public EventHandler {
public:
    CmStream(RdmacmBootstrap& owner, Owned<rdma_cm_id> id, Fd socket)
        : owner_(owner), socket_(std::move(socket)), id_(std::move(id))
    {
        id_->context = static_cast<EventHandler*>(this);
    }

    void on_event(rdma_cm_event_type event, rdma_cm_id* /*id*/) override
    {
        run([&] { return advance(event); });
    }

    std::list<CmStream>::iterator place;

private:
    static constexpr std::size_t chunk = 2 * kib;
    static constexpr std::uint64_t outgoing = 4; ///< The chunks before it are for receiving.

    /// Destroys the stream unless `step` returns true.
    void run(const std::function<bool()>& step);
    bool advance(rdma_cm_event_type event);
    void open_queues();
    ibv_sge sge_for(std::uint64_t index, std::size_t length);
    void post_receive(std::uint64_t index);
    bool forward_from_socket();
    bool forward_from_peer();
    void watch_socket();

    RdmacmBootstrap& owner_;
    Fd socket_;
    std::array<std::byte, (outgoing + 1) * chunk> chunks_{};
    Owned<rdma_cm_id> id_;
    Owned<ibv_comp_channel> channel_;
    Owned<ibv_cq> completions_;
    Owned<ibv_mr> region_;
    Owned<rdma_cm_id, void> queue_pair_;
    std::optional<Service::Watch> completion_watch_;
    std::optional<Service::Watch> socket_watch_;
};

class RdmacmBootstrap final : public Bootstrap {
public:
    explicit RdmacmBootstrap(Service& own_service)
        : service(own_service), channel_(own(cm().create_event_channel(),
                                             cm().destroy_event_channel, "open a channel", device))
    {
        make_non_blocking(channel_->fd);
        watch_.emplace(service, channel_->fd, EPOLLIN, [this] { take_event(); });
    }

    ~RdmacmBootstrap() override
    {
        const Service::Lock held = service.lock();
        watch_.reset();
        streams_.clear();
    }

    Fd dial(const Destination& destination) override;
    std::unique_ptr<Listener> listen(const std::vector<Binding>& bindings) override;

    Owned<rdma_cm_id> make_id() const
    {
        rdma_cm_id* id = nullptr;
        check(cm().create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), "create an identifier");
        return {id, {cm().destroy_id}};
    }

    CmStream& add(Owned<rdma_cm_id> id, Fd socket)
    {
        streams_.emplace_front(*this, std::move(id), std::move(socket));
        streams_.front().place = streams_.begin();
        return streams_.front();
    }

    void remove(CmStream& stream) { streams_.erase(stream.place); }

    Service& service;

private:
    /// An identifier cannot be destroyed while one of its events is unacknowledged.
    void take_event()
    {
        rdma_cm_event* event = nullptr;
        if (cm().get_cm_event(channel_.get(), &event) == 0) {
            const rdma_cm_event_type type = event->event;
            rdma_cm_id* id = event->id;
            cm().ack_cm_event(event);
            static_cast<EventHandler*>(id->context)->on_event(type, id);
        }
    }

    Owned<rdma_event_channel, void> channel_;
    /// The kernel tells the peers of this process's death when the channel's last copy closes.
    InForkedChild close_in_child_{[this, is_open = true]() mutable {
        if (std::exchange(is_open, false)) {
            close(channel_->fd);
        }
    }};
    std::list<CmStream> streams_;
    std::optional<Service::Watch> watch_;
};

/// Passes each call on to a Unix socket, so that an Acceptor can treat it like any other.
class RdmacmListener final : public Bootstrap::Listener, EventHandler {
public:
    RdmacmListener(RdmacmBootstrap& owner, const std::vector<Binding>& bindings)
        : owner_(owner), name_(SocketAddress::abstract(random_word())), listener_(listen_on(name_))
    {
        Error failure(UCS_ERR_NO_DEVICE, "librdmacm has no address to listen on but loopback");
        for (const auto& [address, its_device] : bindings) {
            // librdmacm takes a loopback address for the wildcard, and would listen everywhere.
            const bool is_for_neighbours =
                address.is_loopback() || (address.is_any() && !its_device.empty());
            try {
                if (!is_for_neighbours) {
                    listen_at(ids_.empty() ? address : address.with_port(RdmacmListener::port()));
                }
            } catch (const Error& error) {
                failure = error;
            }
        }
        if (ids_.empty()) {
            throw Error(failure);
        }
    }

    ~RdmacmListener() override
    {
        const Service::Lock held = owner_.service.lock();
        ids_.clear();
    }

    int socket() const override { return listener_.get(); }

    std::uint16_t port() const override
    {
        return SocketAddress(&ids_.front()->route.addr.src_addr, sizeof(sockaddr_storage)).port();
    }

private:
    void listen_at(const SocketAddress& address)
    {
        Owned<rdma_cm_id> id = owner_.make_id();
        id->context = static_cast<EventHandler*>(this);
        check(cm().bind_addr(id.get(), raw(address)), ("bind to " + address.text()).c_str());
        check(cm().listen(id.get(), backlog), "listen");
        ids_.push_back(std::move(id));
    }

    void on_event(rdma_cm_event_type event, rdma_cm_id* id) override
    {
        if (event != RDMA_CM_EVENT_CONNECT_REQUEST) {
            return;
        }
        try {
            Owned<rdma_cm_id> caller(id, {cm().destroy_id});
            Fd socket = open_socket(AF_UNIX);
            check(connect(socket.get(), name_.get(), name_.size()), "pass on a call");
            owner_.add(std::move(caller), std::move(socket)).on_event(event, id);
        } catch (const std::exception& error) {
            log::diag("dropped a caller: %s", error.what());
        }
    }

    RdmacmBootstrap& owner_;
    SocketAddress name_;
    Fd listener_;
    std::vector<Owned<rdma_cm_id>> ids_;
};

Fd RdmacmBootstrap::dial(const Destination& destination)
{
    const SocketAddress source = destination.source.address.with_port(0);
    std::array<Fd, 2> ends = open_socket_pair();
    const Service::Lock held = service.lock();
    Owned<rdma_cm_id> id = make_id();
    check(cm().resolve_addr(id.get(), source.empty() ? nullptr : raw(source),
                            raw(destination.socket), resolution_ms),
          "find the peer");
    add(std::move(id), std::move(ends[1]));
    return std::move(ends[0]);
}

std::unique_ptr<Bootstrap::Listener> RdmacmBootstrap::listen(const std::vector<Binding>& bindings)
{
    const Service::Lock held = service.lock();
    return std::make_unique<RdmacmListener>(*this, bindings);
}

void CmStream::run(const std::function<bool()>& step)
{
    try {
        if (step()) {
            return;
        }
    } catch (const std::exception& error) {
        log::diag("%s", error.what());
    }
    owner_.remove(*this);
}

bool CmStream::advance(rdma_cm_event_type event)
{
    rdma_conn_param params{};
    params.retry_count = 6;
    params.rnr_retry_count = 7;
    switch (event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        check(cm().resolve_route(id_.get(), resolution_ms), "find a route");
        return true;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        open_queues();
        check(cm().connect(id_.get(), &params), "connect");
        return true;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        open_queues();
        check(cm().accept(id_.get(), &params), "accept");
        return true;
    case RDMA_CM_EVENT_ESTABLISHED:
        watch_socket();
        return true;
    case RDMA_CM_EVENT_DISCONNECTED:
        forward_from_peer();
        return false;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return true;
    default:
        log::diag("a connection through librdmacm has ended with %s", cm().event_str(event));
        return false;
    }
}

void CmStream::open_queues()
{
    channel_ = own(verbs().create_comp_channel(id_->verbs), verbs().destroy_comp_channel,
                   "create a completion channel", device);
    make_non_blocking(channel_->fd);
    completions_ = own(verbs().create_cq(id_->verbs, outgoing + 1, nullptr, channel_.get(), 0),
                       verbs().destroy_cq, "create a completion queue", device);
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {1, outgoing, 1, 1, 0};
    wanted.qp_type = IBV_QPT_RC;
    wanted.sq_sig_all = 1;
    check(cm().create_qp(id_.get(), nullptr, &wanted), "create a queue pair");
    queue_pair_ = {id_.get(), {cm().destroy_qp}};
    region_ = own(verbs().reg_mr_iova2(id_->qp->pd, chunks_.data(), chunks_.size(),
                                       address_of(chunks_.data()), IBV_ACCESS_LOCAL_WRITE),
                  verbs().dereg_mr, "register a buffer", device);
    for (std::uint64_t index = 0; index < outgoing; ++index) {
        post_receive(index);
    }
    ibv_req_notify_cq(completions_.get(), 0);
    completion_watch_.emplace(owner_.service, channel_->fd, EPOLLIN,
                              [this] { run([this] { return forward_from_peer(); }); });
}

ibv_sge CmStream::sge_for(std::uint64_t index, std::size_t length)
{
    return {address_of(&chunks_[index * chunk]), static_cast<std::uint32_t>(length), region_->lkey};
}

void CmStream::post_receive(std::uint64_t index)
{
    ibv_sge local = sge_for(index, chunk);
    ibv_recv_wr request{index, nullptr, &local, 1};
    ibv_recv_wr* refused = nullptr;
    errno = ibv_post_recv(id_->qp, &request, &refused);
    check(errno, "post a receive");
}

void CmStream::watch_socket()
{
    socket_watch_.emplace(owner_.service, socket_.get(), EPOLLIN,
                          [this] { run([this] { return forward_from_socket(); }); });
}

/// The socket is not read again until the peer has this chunk, so a close follows every chunk.
bool CmStream::forward_from_socket()
{
    const ssize_t length = recv(socket_.get(), &chunks_[outgoing * chunk], chunk, MSG_DONTWAIT);
    if (length <= 0) {
        return length < 0 && would_block();
    }
    ibv_sge local = sge_for(outgoing, length);
    ibv_send_wr request{};
    ibv_send_wr* refused = nullptr;
    request.wr_id = outgoing;
    request.sg_list = &local;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    socket_watch_.reset();
    errno = ibv_post_send(id_->qp, &request, &refused);
    check(errno, "post a send");
    return true;
}

/// Records are few and short, so a socket that has no room is not being read at all.
bool CmStream::forward_from_peer()
{
    rearm(channel_.get(), completions_.get());
    for (ibv_wc done{}; ibv_poll_cq(completions_.get(), 1, &done) == 1;) {
        if (done.status != IBV_WC_SUCCESS) {
            log::debug("a %s through librdmacm has failed: %s",
                       done.wr_id == outgoing ? "send" : "receive",
                       verbs().wc_status_str(done.status));
            return false;
        }
        if (done.wr_id == outgoing) {
            watch_socket();
        } else if (send_with_fd(socket_.get(), {&chunks_[done.wr_id * chunk], done.byte_len}, -1) ==
                   static_cast<ssize_t>(done.byte_len)) {
            post_receive(done.wr_id);
        } else {
            return false;
        }
    }
    return true;
}

} // namespace

std::unique_ptr<Bootstrap> open_rdmacm(Service& service)
{
    return std::make_unique<RdmacmBootstrap>(service);
}

} // namespace weft::uct::ib
