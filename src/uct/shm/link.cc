#include "uct/shm/link.h"

#include "uct/shm/transport.h"

namespace weft::uct::shm {
namespace {

SharedCopy::Side side_of(const Mapping& segment, unsigned side)
{
    SharedState& state = *segment.as<SharedState>();
    return {state.copy_signals[side], state.gates[side], state.chunk_queues[side],
            state.bounce_buffers[side]};
}

} // namespace

ShmLink::ShmLink(ShmTransport& transport, Fd socket, Mapping segment, unsigned side,
                 const ShmParams& peer)
    : RingLink(segment.as<SharedState>()->rings, side, peer.sleeps != 0), transport_(transport),
      segment_(std::move(segment)), socket_(std::move(socket)),
      peer_(socket_.get(), transport.allows_copy() ? peer.probe : 0), imports_(peer.server, peer_),
      copy_(side_of(segment_, side), side_of(segment_, 1 - side), peer_, imports_,
            transport.environment().memory, socket_.get()),
      death_watch_(transport.environment().service, socket_.get(), EPOLLRDHUP | EPOLLONESHOT,
                   [this] {
                       copy_.note_peer_gone();
                       hung_up_ = true;
                   })
{
    transport_.add_link(*this);
}

ShmLink::~ShmLink()
{
    close();
    transport_.dismiss(*this, started_);
}

void ShmLink::start(Sink& sink)
{
    open_rings(sink);
    transport_.begin_polling(*this, socket_.get());
    started_ = true;
}

void ShmLink::close()
{
    if (is_closed()) {
        return;
    }
    close_rings();
    copy_.close();
    transport_.ignore_socket(socket_.get());
    shutdown(socket_.get(), SHUT_RDWR);
}

unsigned ShmLink::poll_rest()
{
    if (is_closed()) {
        return 0;
    }
    // The flag is read first, so that no message sent before the death can be missed.
    if (hung_up_ && !has_message()) {
        fail(UCS_ERR_CONNECTION_RESET);
        return 1;
    }
    return copy_.progress();
}

bool ShmLink::has_work() const
{
    return has_ring_work() || (!is_closed() && (hung_up_ || copy_.is_busy()));
}

void ShmLink::wake_peer()
{
    send_with_fd(socket_.get(), bytes_of(std::byte{}), -1);
}

void ShmLink::take_wake_ups()
{
    std::array<std::byte, 64> wake_ups{};
    const ssize_t count = recv(socket_.get(), wake_ups.data(), wake_ups.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && !would_block())) {
        hung_up_ = true;
    }
}

void ShmLink::trim()
{
    trim_rings();
    copy_.trim();
}

void ShmLink::promote()
{
    if (started_) {
        transport_.promote(*this);
    }
}

MoverInfo ShmLink::ShmMover::describe() const
{
    const Process& peer = link_.peer_;
    return {"cma", peer.can_read(), peer.can_write(), false, true, peer.limit()};
}

Status ShmLink::ShmMover::post(Transfer& transfer, bool is_put, Hint hint)
{
    if (link_.is_closed()) {
        return UCS_ERR_NOT_CONNECTED;
    }
    transfer.is_put = is_put;
    const Status status = link_.copy_.post(transfer, hint);
    link_.promote();
    if (status == UCS_INPROGRESS) {
        link_.transport_.start_ticker();
    }
    return status;
}

} // namespace weft::uct::shm
