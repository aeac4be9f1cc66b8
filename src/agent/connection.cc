// Opening, fencing and replacing a connection's endpoint. transfer_run.cc has its transfers.
#include "agent/connection.h"

namespace weft::agent::detail {
namespace {

constexpr unsigned max_reconnects = 3;

ucp_ep_params_t addressed_to(const std::string& address)
{
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    return params;
}

} // namespace

Connection::Connection(Shared& shared, std::shared_ptr<const Peer> peer)
    : shared_(shared), peer_(std::move(peer)),
      outbox_(shared.origin, shared.agent_name, peer_->name)
{}

Connection::~Connection()
{
    disconnect(UCS_ERR_CONNECTION_RESET);
    give_up(UCS_ERR_CONNECTION_RESET);
}

void Connection::activate()
{
    if (!is_active_) {
        shared_.active.push_back(this);
        is_active_ = true;
    }
}

bool Connection::stays_active()
{
    is_active_ = !waiting_.empty() || !ending_.empty() || (endpoint_ && !is_usable());
    return is_active_;
}

void Connection::open()
{
    if (endpoint_) {
        return;
    }
    const auto& addresses = peer_->addresses;
    endpoint_ =
        shared_.endpoints.open(addressed_to(addresses[shared_.origin.worker % addresses.size()]),
                               "agent '" + peer_->name + "'");
    endpoint_->user = this;
    serial_ = ++shared_.last_number;
    delivery_failure_ = UCS_OK;
    // The flush ends with the handshake. Sends queue behind it, and so never wait for a silent
    // peer.
    const auto on_connected = [](void* request, ucs_status_t status, void* self) {
        ucp_request_free(request);
        static_cast<Connection*>(self)->is_connected_ = status == UCS_OK;
    };
    const ucp_request_param_t params = calling(on_connected, this);
    is_connected_ = status_of(ucp_ep_flush_nbx(endpoint_->handle(), &params)) == UCS_OK;
    endpoint_->send(Message::greeting, encoded(ConnectionId{shared_.origin, serial_}));
    outbox_.use(endpoint_.get());
    if (!probes_.empty() || is_watched()) {
        send_fence({});
    }
}

ucp_ep_h Connection::connected_endpoint()
{
    open();
    return is_connected_ ? endpoint_->handle() : nullptr;
}

void Connection::notify(std::string message)
{
    const ucs_status_t earlier_failure = delivery_failure_;
    open();
    if (earlier_failure != UCS_OK) {
        throw Error(Errc::disconnected,
                    format("cannot notify agent '%s', since earlier notifications have not reached "
                           "it: %s; they are being sent again",
                           peer_->name.c_str(), ucs_status_string(earlier_failure)));
    }
    outbox_.reserve(message);
    outbox_.add(++shared_.last_number, std::move(message), {});
}

void Connection::retry_notifications()
{
    if (outbox_.size() != 0 && !endpoint_) {
        reconnect(UCS_ERR_CONNECTION_RESET);
    }
}

void Connection::send_fence(const ConnectionId& fenced)
{
    ++open_fences_;
    endpoint_->send(Message::fence, encoded(fenced));
}

void Connection::probe(std::function<void(bool)> report)
{
    open();
    probes_.push_back(std::move(report));
    send_fence({});
}

void Connection::watch(std::function<void()> on_loss)
{
    open();
    on_loss_ = std::move(on_loss);
    send_fence({});
}

bool Connection::is_watched()
{
    std::erase_if(watches_, [](const auto& watch) { return watch.expired(); });
    return on_loss_ || !watches_.empty();
}

void Connection::watch_while(const Watch& on_loss)
{
    is_watched(); // Drops those that have ended.
    watches_.push_back(on_loss);
    open();
}

/// Whether the peer has closed every connection with abandoned writes, so that a transfer may
/// begin. It sends a fence for each one that it has not asked about.
bool Connection::is_fenced()
{
    if (const std::uint64_t version = shared_.abandoned.version(); version != abandoned_version_) {
        abandoned_version_ = version;
        for (const auto& [worker, serial] : shared_.abandoned.of(peer_->incarnation)) {
            if (std::exchange(requested_[worker], serial) != serial) {
                send_fence({{shared_.origin.incarnation, worker}, serial});
            }
        }
    }
    return requested_ == fenced_;
}

void Connection::on_message(Message id, std::string_view header, std::string_view /*body*/)
{
    reconnects_ = 0;
    if (id == Message::receipt) {
        outbox_.on_receipt(decoded<Receipt>(header));
    } else if (id == Message::fenced && open_fences_ > 1) {
        --open_fences_;
    } else if (id == Message::fenced) {
        open_fences_ = 0;
        fenced_ = requested_;
        for (const auto& report : std::exchange(probes_, {})) {
            report(true);
        }
    }
}

void Connection::on_end()
{
    keys_.clear();
    activate();
}

void Connection::reset()
{
    activate();
    disconnect(UCS_ERR_CONNECTION_RESET);
    outbox_.fail_transfers(peer_->is_gone ? peer_->gone_error().what()
                                          : "agent '" + peer_->name + "' has not answered in time");
    reconnects_ = 0;
    reconnect(UCS_ERR_CONNECTION_RESET);
}

void Connection::sweep()
{
    if (peer_->is_gone) {
        return reset();
    }
    if (const std::uint64_t gone = peer_->regions_gone;
        std::exchange(regions_gone_, gone) != gone) {
        std::erase_if(keys_, [](const auto& entry) { return entry.second.record->is_gone.load(); });
    }
}

/// Closing the endpoint completes the requests of the runs that have begun.
void Connection::disconnect(ucs_status_t cause)
{
    fail_runs(cause);
    outbox_.use(nullptr);
    keys_.clear();
    if (endpoint_) {
        endpoint_->user = nullptr;
        std::exchange(endpoint_, {})->force_close();
    }
    end_finished();
    is_connected_ = false;
    joins_devices_.reset();
    open_fences_ = 0;
    requested_ = fenced_;
    abandoned_version_ = 0;
}

/// After an endpoint has ended for `cause`, it opens the next if anything waits for the peer.
void Connection::reconnect(ucs_status_t cause)
{
    if (outbox_.size() == 0 && probes_.empty() && !is_watched()) {
        return;
    }
    if (peer_->is_gone || ++reconnects_ > max_reconnects) {
        return give_up(cause);
    }
    try {
        open();
    } catch (const std::exception&) {
        give_up(UCS_ERR_UNREACHABLE);
    }
}

/// Fails notified transfers and probes, which need an answer now. Plain notifications stay in the
/// outbox, in case the peer comes back.
void Connection::fail_waiters(ucs_status_t cause)
{
    outbox_.fail_transfers(error_of(cause, "reach agent '" + peer_->name + "'").what());
    for (const auto& report : std::exchange(probes_, {})) {
        report(false);
    }
}

void Connection::give_up(ucs_status_t cause)
{
    fail_waiters(cause);
    reconnects_ = 0;
    delivery_failure_ = outbox_.size() != 0 ? cause : UCS_OK;
    if (const auto on_loss = std::exchange(on_loss_, {})) {
        on_loss();
    }
    for (const auto& watch : std::exchange(watches_, {})) {
        if (const Watch on_loss = watch.lock()) {
            (*on_loss)();
        }
    }
}

bool Connection::advance()
{
    const bool has_worked = has_work();
    if (endpoint_ && !is_usable()) {
        const ucs_status_t cause = endpoint_->status();
        const bool was_connected = is_connected_;
        disconnect(cause);
        if (is_out_of_reach(cause)) {
            fail_waiters(cause);
        }
        is_out_of_reach(cause) && !was_connected ? give_up(cause) : reconnect(cause);
    }
    while (!waiting_.empty() && is_usable() && issue_more(*waiting_.front())) {
        ending_.splice(ending_.end(), waiting_, waiting_.begin());
    }
    return end_finished() || has_worked;
}

} // namespace weft::agent::detail
