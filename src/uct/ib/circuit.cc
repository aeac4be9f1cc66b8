#include "uct/ib/circuit.h"

#include "ucs/os/log.h"
#include "uct/ib/transport.h"

namespace weft::uct::ib {

RcConnection::RcConnection(RcTransport& transport, Fd socket, Paths paths, bool is_caller,
                           bool is_local)
    : transport_(transport), paths_(std::move(paths)), is_caller_(is_caller), is_local_(is_local),
      inlet_(transport.inlet(paths_.front().local.adapter)),
      messages_(transport, *this, paths_.front(), &inlet_), socket_(std::move(socket))
{
    watch_.emplace(transport.service(), socket_.get(), EPOLLIN, [this] { listen(); });
    inlet_.circuits[messages_.pair().name().number] = this;
    if (is_caller) {
        propose(messages_, message_slot);
    }
}

RcConnection::~RcConnection()
{
    inlet_.circuits.erase(messages_.pair().name().number);
    unlink();
}

void RcConnection::say(const Control& record)
{
    if (send_with_fd(socket_.get(), bytes_of(record), -1) != sizeof record) {
        shutdown(socket_.get(), SHUT_RDWR); // The reader meets the failure, after what came before.
    }
}

void RcConnection::propose(SendQueue& queue, std::uint32_t slot)
{
    say({Control::propose, slot, queue.pair().name()});
}

void RcConnection::listen()
{
    const RcTransport::Lock held(transport_);
    try {
        for (std::optional<Control> record;
             failure_ == UCS_OK && (record = reader_.take<Control>(socket_));) {
            if (!obey(*record)) {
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

bool RcConnection::obey(const Control& record)
{
    const bool is_for_messages = record.slot == message_slot;
    if (!is_for_messages && record.slot >= paths_.size()) {
        return false;
    }
    SendQueue* queue = is_for_messages ? &messages_ : lanes_[record.slot].get();
    switch (record.kind) {
    case Control::propose:
        answer(record);
        return true;
    case Control::accept:
        if (queue != nullptr && !queue->is_abandoned()) {
            queue->pair().connect(record.queue);
            if (is_for_messages) {
                say({Control::ready});
            }
            queue->start();
        }
        return true;
    case Control::refuse:
        if (!is_for_messages && queue != nullptr) {
            std::exchange(lanes_[record.slot], nullptr)->abandon(UCS_ERR_UNREACHABLE);
        }
        return !is_for_messages;
    case Control::ready:
        messages_.start();
        return !is_caller_;
    case Control::closing:
        is_peer_open_ = false;
        end_access(UCS_ERR_CONNECTION_RESET);
        return true;
    default:
        return false;
    }
}

void RcConnection::answer(const Control& proposal)
{
    if (proposal.slot == message_slot) {
        messages_.pair().connect(proposal.queue);
        return say({Control::accept, message_slot, messages_.pair().name()});
    }
    Control reply{Control::refuse, proposal.slot};
    try {
        if (!is_closing_) {
            const Path& path = paths_[proposal.slot];
            Rail& rail = transport_.rail(path.local.adapter);
            peers_lanes_[proposal.slot].reset();
            QueuePair& pair =
                peers_lanes_[proposal.slot].emplace(transport_.registry().with_room([&] {
                    return QueuePair(rail.adapter(), path, {rail.completions(), 1});
                }));
            pair.connect(proposal.queue);
            reply = {Control::accept, proposal.slot, pair.name()};
        }
    } catch (const Error& error) {
        log::error("a peer cannot reach this process's memory: %s", error.what());
    }
    say(reply);
}

SendQueue& RcConnection::lane(std::size_t rail)
{
    if (!lanes_[rail]) {
        lanes_[rail] = std::make_unique<SendQueue>(transport_, *this, paths_[rail], nullptr);
        propose(*lanes_[rail], static_cast<std::uint32_t>(rail));
    }
    return *lanes_[rail];
}

void RcConnection::repair(SendQueue& lane)
{
    const auto* slot = std::find_if(lanes_.begin(), lanes_.end(),
                                    [&](const auto& one) { return one.get() == &lane; });
    try {
        lane.renew();
        propose(lane, static_cast<std::uint32_t>(slot - lanes_.begin()));
    } catch (const std::exception& error) {
        fail(UCS_ERR_IO_ERROR, error.what());
    }
}

/// The socket may have been cut along with the link, and then stays silent for minutes.
void RcConnection::check_on(const SendQueue& queue)
{
    constexpr std::chrono::milliseconds patience{100};
    if (queue.age() > patience && transport_.is_time_to_ping()) {
        messages_.ping();
    }
    if (!is_local_ && queue.age() > transport_.options().connect_timeout) {
        fail(UCS_ERR_ENDPOINT_TIMEOUT, "the peer has not answered within UCX_CONNECT_TIMEOUT");
    }
}

void RcConnection::keep_for_later(std::uint32_t word, Bytes data)
{
    constexpr std::size_t more_than_any_window = 512;
    try {
        if (early.size() == more_than_any_window) {
            fail(UCS_ERR_IO_ERROR, "the peer sent more than it had credit for");
        } else if (!has_lost_early_) {
            early.push_back({word, {data.begin(), data.end()}});
            transport_.announce(*this);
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
        transport_.announce(*this);
    }
}

void RcConnection::on_departure()
{
    if (std::exchange(awaits_departure, false)) {
        transport_.announce(*this);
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

/// The queues stay, since one of them may be the caller.
void RcConnection::end_access(Status status)
{
    for (const std::unique_ptr<SendQueue>& lane : lanes_) {
        if (lane) {
            lane->abandon(status);
        }
    }
    for (std::optional<QueuePair>& pair : peers_lanes_) {
        pair.reset();
    }
}

void RcConnection::say_closing()
{
    if (!std::exchange(has_said_closing_, true)) {
        say({Control::closing});
    }
}

void RcConnection::close()
{
    if (std::exchange(is_closing_, true) || failure_ != UCS_OK) {
        return;
    }
    end_access(UCS_ERR_CANCELED);
    messages_.post();
    if (!messages_.is_idle()) {
        say_closing();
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
    end_access(status);
    messages_.abandon(status);
    shutdown(socket_.get(), SHUT_RDWR);
    transport_.count_closing(std::exchange(is_draining_, false) ? -1 : 0);
    transport_.announce(*this);
}

} // namespace weft::uct::ib
