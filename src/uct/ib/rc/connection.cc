#include "uct/ib/rc/connection.h"

#include "ucs/os/log.h"
#include "uct/ib/rc/transport.h"

namespace weft::uct::ib {

RcConnection::RcConnection(RcTransport& transport, Socket socket, Paths paths, bool is_caller,
                           bool is_local)
    : transport_(transport), paths_(std::move(paths)), is_caller_(is_caller), is_local_(is_local),
      srq_(transport.srq(paths_.front().local.adapter)),
      messages_(transport, *this, paths_.front(), &srq_), socket_(std::move(socket))
{
    watch_.emplace(transport.service(), socket_.get(), EPOLLIN, [this] { on_readable(); });
    srq_.connections[messages_.pair().address().number] = this;
    if (is_caller) {
        propose(messages_, message_slot);
    }
}

RcConnection::~RcConnection()
{
    srq_.connections.erase(messages_.pair().address().number);
    unlink();
}

void RcConnection::send(const Control& record)
{
    if (!socket_.send_whole(bytes_of(record))) {
        shutdown(socket_.get(), SHUT_RDWR); // The reader meets the failure, after what came before.
    }
}

void RcConnection::propose(SendQueue& queue, std::uint32_t slot)
{
    send({Control::propose, slot, queue.pair().address()});
}

void RcConnection::on_readable()
{
    const RcTransport::Lock held(transport_);
    try {
        for (std::optional<Control> record;
             failure_ == UCS_OK && (record = reader_.take<Control>(socket_));) {
            if (!handle(*record)) {
                fail(UCS_ERR_IO_ERROR, "the peer sent a malformed control record");
            }
        }
    } catch (const Error& error) {
        fail(error.status(), error.status() != UCS_ERR_CONNECTION_RESET ? error.what() : nullptr);
    } catch (const std::bad_alloc&) {
        fail(UCS_ERR_NO_MEMORY);
    }
    if (failure_ != UCS_OK) {
        watch_.reset();
        transport_.note_ending();
    }
}

bool RcConnection::handle(const Control& record)
{
    const bool is_for_messages = record.slot == message_slot;
    if (!is_for_messages && record.slot >= paths_.size()) {
        return false;
    }
    SendQueue* queue = is_for_messages ? &messages_ : rma_queues_[record.slot].get();
    switch (record.kind) {
    case Control::propose:
        answer(record);
        return true;
    case Control::accept:
        if (queue != nullptr && !queue->is_abandoned()) {
            queue->pair().connect(record.queue);
            if (is_for_messages) {
                send({Control::ready});
            }
            queue->start();
        }
        return true;
    case Control::refuse:
        if (!is_for_messages && queue != nullptr) {
            std::exchange(rma_queues_[record.slot], nullptr)->abandon(UCS_ERR_UNREACHABLE);
        }
        return !is_for_messages;
    case Control::ready:
        messages_.start();
        return !is_caller_;
    case Control::closing:
        is_peer_open_ = false;
        end_rma(UCS_ERR_CONNECTION_RESET);
        return true;
    default:
        return false;
    }
}

void RcConnection::answer(const Control& proposal)
{
    if (proposal.slot == message_slot) {
        messages_.pair().connect(proposal.queue);
        return send({Control::accept, message_slot, messages_.pair().address()});
    }
    Control reply{Control::refuse, proposal.slot};
    try {
        if (!is_closing_) {
            const Path& path = paths_[proposal.slot];
            Rail& rail = transport_.rail(path.local.adapter);
            responders_[proposal.slot].reset();
            QueuePair& pair =
                responders_[proposal.slot].emplace(transport_.registry().with_room([&] {
                    return QueuePair(rail.adapter(), path, {rail.completions(), 1});
                }));
            pair.connect(proposal.queue);
            reply = {Control::accept, proposal.slot, pair.address()};
        }
    } catch (const Error& error) {
        log::error("a peer cannot reach this process's memory: %s", error.what());
    }
    send(reply);
}

SendQueue& RcConnection::rma_queue(std::size_t rail)
{
    if (!rma_queues_[rail]) {
        rma_queues_[rail] = std::make_unique<SendQueue>(transport_, *this, paths_[rail], nullptr);
        propose(*rma_queues_[rail], static_cast<std::uint32_t>(rail));
    }
    return *rma_queues_[rail];
}

void RcConnection::repair(SendQueue& queue)
{
    const auto* slot = std::find_if(rma_queues_.begin(), rma_queues_.end(),
                                    [&](const auto& one) { return one.get() == &queue; });
    try {
        queue.renew();
        propose(queue, static_cast<std::uint32_t>(slot - rma_queues_.begin()));
    } catch (const std::exception& error) {
        fail(UCS_ERR_IO_ERROR, error.what());
    }
}

/// If the network is cut, the socket stays silent for minutes. A ping by RDMA fails much sooner.
void RcConnection::check_unconnected(const SendQueue& queue)
{
    constexpr std::chrono::milliseconds patience{100};
    if (queue.age() > patience && transport_.is_time_to_ping()) {
        messages_.ping();
    }
    if (!is_local_ && queue.age() > transport_.options().connect_timeout) {
        fail(UCS_ERR_ENDPOINT_TIMEOUT, "the peer has not answered within UCX_CONNECT_TIMEOUT");
    }
}

void RcConnection::keep_for_later(std::uint32_t imm, Bytes data)
{
    constexpr std::size_t more_than_any_window = 512;
    try {
        if (early.size() == more_than_any_window) {
            fail(UCS_ERR_IO_ERROR, "the peer sent more than it had credit for");
        } else if (!has_lost_early_) {
            early.push_back({imm, {data.begin(), data.end()}});
            transport_.schedule_report(*this);
        }
    } catch (const std::bad_alloc&) {
        has_lost_early_ = true;
        fail(UCS_ERR_NO_MEMORY);
    }
}

void RcConnection::finish_piece(Job& job, Status status)
{
    job.status = job.status == UCS_OK ? status : job.status;
    if (--job.unfinished == 0) {
        finished.push_back(job);
        transport_.schedule_report(*this);
    }
}

void RcConnection::on_departure()
{
    if (std::exchange(awaits_departure, false)) {
        transport_.schedule_report(*this);
    }
}

void RcConnection::on_acknowledged()
{
    if (is_closing_) {
        messages_.is_idle() ? fail(UCS_ERR_CANCELED) : messages_.ping();
    }
}

/// A peer that has died or closed is the usual cause, and then its socket has said so first.
void RcConnection::on_broken(const Path& path, ibv_wc_status status)
{
    if (!probe_peer()) {
        return fail(UCS_ERR_CONNECTION_RESET);
    }
    transport_.context().paths.invalidate(path);
    const bool is_silence = status == IBV_WC_RETRY_EXC_ERR;
    fail(is_silence ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_IO_ERROR,
         is_silence ? "its adapter does not answer; check the link"
                    : verbs().wc_status_str(status));
}

/// The send queues are not destroyed, since one of them may be calling this.
void RcConnection::end_rma(Status status)
{
    for (const std::unique_ptr<SendQueue>& queue : rma_queues_) {
        if (queue) {
            queue->abandon(status);
        }
    }
    for (std::optional<QueuePair>& pair : responders_) {
        pair.reset();
    }
}

void RcConnection::send_closing()
{
    if (!std::exchange(has_sent_closing_, true)) {
        send({Control::closing});
    }
}

void RcConnection::close()
{
    if (std::exchange(is_closing_, true) || failure_ != UCS_OK) {
        return;
    }
    end_rma(UCS_ERR_CANCELED);
    messages_.post();
    if (!messages_.is_idle()) {
        send_closing();
        transport_.count_closing(1);
        is_draining_ = true;
    }
    on_acknowledged();
}

void RcConnection::fail(Status status, const char* reason)
{
    if (failure_ != UCS_OK) {
        return;
    }
    if (reason != nullptr) {
        log::diag("the RDMA connection to %s has failed: %s", paths_.front().remote.text().c_str(),
                  reason);
    }
    failure_ = status;
    is_peer_open_ = false;
    end_rma(status);
    messages_.abandon(status);
    shutdown(socket_.get(), SHUT_RDWR);
    transport_.count_closing(std::exchange(is_draining_, false) ? -1 : 0);
    transport_.schedule_report(*this);
}

} // namespace weft::uct::ib
