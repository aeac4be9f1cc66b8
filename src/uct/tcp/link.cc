#include "uct/tcp/link.h"

#include "uct/tcp/stream_receiver.h"
#include "uct/tcp/transport.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

namespace weft::uct::tcp {
namespace {

/// A burst leaves once it is this large, so that the peer can begin on it.
constexpr std::size_t batch_bytes = 256 * kib;
constexpr std::size_t batch_runs = 512;

/// Beyond this, senders wait.
constexpr std::size_t max_unsent_bytes = 1 * mib;
constexpr std::size_t max_unsent_runs = 2048;

/// Each is encrypted as it is queued.
constexpr std::size_t max_encrypted_bulk = 256 * kib;

/// A peer that is reading makes room sooner than this.
constexpr std::chrono::milliseconds patience_with_reader{2};

} // namespace

TcpLink::TcpLink(TcpTransport& transport, Socket socket, bool is_caller)
    : transport_(transport), socket_(transport.driver(), std::move(socket)), is_caller_(is_caller),
      device_(transport.driver().devices().name_of(SocketAddress::local_of(socket_.get()))),
      inbox_(transport.read_pool(), transport.read_buffer(), *this),
      outbox_(transport.write_pool(), socket_.tls.get())
{
    transport.add_link(*this);
}

TcpLink::~TcpLink()
{
    close();
    const auto held = transport_.lock();
    outbox_.clear();
}

LinkInfo TcpLink::describe() const
{
    return {"tcp", device_, is_encrypted() ? max_encrypted_bulk : max_bulk, false,
            socket_.is_local()};
}

void TcpLink::start(Sink& sink)
{
    transport_.begin_reading(*this, socket_.get());
    sink_ = &sink;
    inbox_.open(sink);
}

inline bool TcpLink::has_left(std::uint64_t position) const
{
    return position <= left_ && (!sender_ || position <= sender_->first_waiting_frame());
}

std::byte* TcpLink::reserve_locked(std::size_t length, Limit limit)
{
    if (!socket_ || broken_) {
        return nullptr;
    }
    if ((outbox_.unsent_bytes() >= max_unsent_bytes || outbox_.unsent_runs() >= max_unsent_runs) &&
        limit == Limit::kept) {
        note_blocked();
        return nullptr;
    }
    try {
        if (receiver_) [[unlikely]] {
            tell_landed();
        }
        return outbox_.reserve(sizeof(Frame) + length);
    } catch (const std::bad_alloc&) {
        mark_broken();
        return nullptr;
    }
}

void TcpLink::note_blocked()
{
    blocked_ = true;
    sent_when_blocked_ = outbox_.sent();
    expect_report();
}

/// Only a read reports a failure, so the socket is shut down to make the next read fail.
void TcpLink::mark_broken()
{
    if (!std::exchange(broken_, true)) {
        shutdown(socket_.get(), SHUT_RDWR);
    }
}

std::byte* TcpLink::reserve(std::size_t length) noexcept
{
    const auto held = transport_.lock();
    reserved_ = reserve_locked(length);
    return reserved_ != nullptr ? reserved_ + sizeof(Frame) : nullptr;
}

Status TcpLink::commit(MessageId id, std::size_t length, Hint hint) noexcept
{
    store(reserved_, Frame{static_cast<std::uint32_t>(length), id, Frame::message, 0});
    auto held = transport_.lock();
    outbox_.commit(sizeof(Frame) + length);
    return release(held, hint);
}

Status TcpLink::send_bulk(MessageId id, Bytes header, Bytes payload, Hint hint)
{
    const Bytes copied = payload.size() < Outbox::min_referenced ? payload : Bytes();
    if (copied.size() != payload.size() && wants_striping(payload.size())) {
        if (const std::optional<Status> status = try_striping(id, header, payload, hint)) {
            return *status;
        }
    }
    auto held = transport_.lock();
    std::byte* room = reserve_locked(header.size() + copied.size());
    if (room == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    room = store(room, Frame{static_cast<std::uint32_t>(header.size() + payload.size()), id,
                             Frame::bulk, static_cast<std::uint16_t>(header.size())});
    copy_bytes(copy_bytes(room, header), copied);
    outbox_.commit(sizeof(Frame) + header.size() + copied.size());
    try {
        if (copied.size() != payload.size()) {
            outbox_.refer_to(payload);
        }
    } catch (const std::bad_alloc&) {
        mark_broken();
    }
    return release(held, hint);
}

bool TcpLink::should_hold(Hint hint)
{
    if (hint == Hint::now) {
        return false;
    }
    if (outbox_.unsent_bytes() + unannounced_ / 2 >= batch_bytes ||
        outbox_.unsent_runs() >= batch_runs) {
        return stalled_;
    }
    return hint != Hint::more || transport_.is_delivering() ||
           std::exchange(last_burst_, transport_.burst()) == transport_.burst();
}

/// Sends what was just queued, or leaves it to the transport.
Status TcpLink::release(std::unique_lock<std::mutex>& held, Hint hint)
{
    transport_.note_send(*this);
    if (!is_parked_ && !should_hold(hint)) {
        write();
        outbox_.release_blocks();
    }
    if (has_left(outbox_.queued())) {
        return UCS_OK;
    }
    if (has_unsent() && !is_parked_) {
        transport_.add_unsent(*this);
        held.unlock();
        if (hint != Hint::head) { // Each tick would interrupt the worker.
            transport_.start_ticker();
        }
    }
    return UCS_INPROGRESS;
}

bool TcpLink::write()
{
    const std::uint64_t before = outbox_.sent();
    if (std::exchange(unannounced_, 0) != 0) {
        sender_->writer.start();
    }
    transport_.note_write();
    const WriteResult result = broken_ ? WriteResult::broken : outbox_.send(socket_.get());
    stalled_ = result == WriteResult::blocked;
    if (result == WriteResult::broken) {
        mark_broken();
    }
    if (!stalled_) {
        wake_when_writable(false);
    }
    const bool has_moved = follow_window() || outbox_.sent() != before;
    if (has_moved) {
        stuck_since_.reset();
    }
    return has_moved;
}

bool TcpLink::follow_window()
{
    const bool has_moved = departures_.follow(socket_.get(), outbox_.sent());
    if (has_moved) {
        left_.store(outbox_.readable_within(departures_.position()), std::memory_order_release);
        stuck_since_.reset();
    }
    return has_moved;
}

bool TcpLink::is_stuck()
{
    const Clock::time_point now = Clock::now();
    stuck_since_ = stuck_since_.value_or(now);
    return now - *stuck_since_ > patience_with_reader;
}

/// With all written and some of it beyond the window, the socket is writable though nothing can
/// leave. The low-water mark keeps it from seeming so until the window has moved.
void TcpLink::set_parked(bool is_parked)
{
    wake_when_writable(false);
    const bool awaits_window = is_parked && outbox_.unsent_bytes() == 0;
    set_option(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT,
               awaits_window ? static_cast<int>(unsent_in_kernel(socket_.get())) : 0);
    is_parked_ = is_parked;
}

bool TcpLink::takes_at_once(std::size_t length)
{
    const auto held = transport_.lock();
    if (!socket_ || is_parked_) {
        return false;
    }
    write();
    std::size_t framed = 2 * sizeof(Frame) + sizeof(Landed) + length;
    framed += is_encrypted() ? 2 * TlsSession::overhead(framed) : 0;
    return has_left(outbox_.queued()) && has_buffer_for(socket_.get(), framed) &&
           window_left(socket_.get()) >= static_cast<std::int64_t>(framed);
}

bool TcpLink::has_delivered()
{
    const auto held = transport_.lock();
    const bool is_done = has_delivered_locked();
    if (is_done) {
        departures_.end_polling();
    }
    if (is_done && sender_) {
        sender_->writer.end_polling_for_delivery();
    }
    return is_done;
}

bool TcpLink::has_delivered_locked()
{
    if (!socket_ || socket_.has_timed_out()) {
        return true;
    }
    const bool have_streams = !sender_ || sender_->writer.has_delivered();
    return departures_.has_delivered(socket_.get(), socket_.is_local()) && have_streams;
}

void TcpLink::detach_from(Bytes region)
{
    try {
        outbox_.detach_from(region);
    } catch (const std::bad_alloc&) {
        mark_broken();
    }
}

void TcpLink::wake_for(std::uint32_t event, bool wanted)
{
    const std::uint32_t events = wanted ? events_ | event : events_ & ~event;
    if (std::exchange(events_, events) != events) {
        transport_.set_events(*this, socket_.get(), events);
    }
}

Status TcpLink::flush(Completion& completion)
{
    const std::uint64_t queued = outbox_.queued();
    if (has_left(queued)) {
        return UCS_OK;
    }
    if (socket_) {
        completion.mark = queued;
        completions_.push_back(completion);
        expect_report();
    }
    return UCS_INPROGRESS;
}

bool TcpLink::has_report() const
{
    return (!completions_.empty() && has_left(completions_.front().mark)) ||
           (blocked_ && (outbox_.sent() != sent_when_blocked_ ||
                         (awaits_streams_ && sender_->writer.has_room())));
}

unsigned TcpLink::report()
{
    unsigned count = 0;
    for (; !completions_.empty() && has_left(completions_.front().mark); ++count) {
        Completion& completion = *completions_.pop_front();
        completion.done(completion, UCS_OK);
    }
    if (blocked_ && has_report()) {
        blocked_ = awaits_streams_ = false;
        sink_->on_writable();
        ++count;
    }
    expect_report();
    return count;
}

void TcpLink::expect_report()
{
    if ((blocked_ || !completions_.empty()) && (!is_parked_ || has_report())) {
        transport_.add_waiting(*this);
    }
}

void TcpLink::on_read()
{
    transport_.report_departures(*this);
}

bool TcpLink::read()
{
    Status status = UCS_ERR_NO_MEMORY;
    try {
        status = socket_ && !is_paused_ ? inbox_.read(socket_) : UCS_ERR_NO_PROGRESS;
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the status says so
    }
    if (status == UCS_ERR_NO_PROGRESS || !socket_) {
        return status != UCS_ERR_NO_PROGRESS;
    }
    status = status != UCS_OK && socket_.has_timed_out() ? UCS_ERR_ENDPOINT_TIMEOUT : status;
    if (receiver_ && (status == UCS_OK || status == UCS_ERR_CONNECTION_RESET)) [[unlikely]] {
        end_ = status;
        serve_streams();
    } else if (status != UCS_OK) {
        fail(status);
    }
    return true;
}

void TcpLink::fail(Status status)
{
    follow_streams_up_to(UINT64_MAX);
    transport_.report_departures(*this); // What has left did so before the failure.
    report();
    if (socket_) {
        close();
        sink_->on_error(status);
    }
}

void TcpLink::close()
{
    if (!socket_) {
        return;
    }
    inbox_.close();
    completions_.drain([](Completion& /*completion*/) {});
    blocked_ = false;
    if (receiver_) {
        receiver_->close();
    }
    if (sender_) {
        sender_->close();
    }
    transport_.forget(*this, sink_ != nullptr ? socket_.get() : -1);
    socket_.retire(transport_.driver(), outbox_.sent() - departures_.position());
}

bool TcpLink::is_peer_open() const
{
    return socket_ && !has_hung_up(socket_.get());
}

} // namespace weft::uct::tcp
