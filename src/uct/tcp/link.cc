#include "uct/tcp/link.h"

#include "uct/tcp/kernel_queue.h"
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

/// Below this, a copy costs less than another run in the kernel's list.
constexpr std::size_t min_referenced = 2 * kib;

/// A peer that is reading makes room sooner than this.
constexpr std::chrono::milliseconds patience_with_reader{2};

} // namespace

TcpLink::TcpLink(TcpTransport& transport, Fd socket, const char* device, bool local)
    : transport_(transport), socket_(std::move(socket)), device_(device), local_(local),
      inbox_(transport.read_pool(), transport.read_buffer(),
             [this] { transport_.report_departures(*this); }),
      outbox_(transport.write_pool())
{
    if (!local) {
        monitor_.emplace(transport.driver().keepalive(), socket_.get());
    }
    transport.add_link(*this);
}

TcpLink::~TcpLink()
{
    close();
    const auto held = transport_.lock();
    outbox_.clear();
}

void TcpLink::start(Sink& sink)
{
    transport_.begin_reading(*this, socket_.get());
    sink_ = &sink;
    inbox_.open(sink);
}

std::byte* TcpLink::reserve_locked(std::size_t length)
{
    if (!socket_ || broken_) {
        return nullptr;
    }
    if (outbox_.unsent_bytes() >= max_unsent_bytes || outbox_.unsent_runs() >= max_unsent_runs) {
        blocked_ = true;
        sent_when_blocked_ = outbox_.sent();
        expect_report();
        return nullptr;
    }
    try {
        return outbox_.reserve(sizeof(Frame) + length);
    } catch (const std::bad_alloc&) {
        mark_broken();
        return nullptr;
    }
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
    store(reserved_, Frame{static_cast<std::uint32_t>(length), id, 0, 0});
    auto held = transport_.lock();
    outbox_.commit(sizeof(Frame) + length);
    return release(held, hint);
}

Status TcpLink::send_bulk(MessageId id, Bytes header, Bytes payload, Hint hint)
{
    const Bytes copied = payload.size() < min_referenced ? payload : Bytes();
    auto held = transport_.lock();
    std::byte* room = reserve_locked(header.size() + copied.size());
    if (room == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    room = store(room, Frame{static_cast<std::uint32_t>(header.size() + payload.size()), id, 1,
                             static_cast<std::uint16_t>(header.size())});
    copy_bytes(copy_bytes(room, header), copied);
    outbox_.commit(sizeof(Frame) + header.size() + copied.size());
    if (copied.size() != payload.size()) {
        outbox_.refer_to(payload);
    }
    return release(held, hint);
}

bool TcpLink::should_hold(Hint hint)
{
    if (hint == Hint::now) {
        return false;
    }
    if (outbox_.unsent_bytes() >= batch_bytes || outbox_.unsent_runs() >= batch_runs) {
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
    if (departed_ == outbox_.queued()) {
        return UCS_OK;
    }
    if (!broken_ && !is_parked_) {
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
    transport_.note_write();
    const Outbox::Result result = broken_ ? Outbox::Result::broken : outbox_.send(socket_.get());
    stalled_ = result == Outbox::Result::blocked;
    if (result == Outbox::Result::broken) {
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

/// The kernel is asked only once for each windowful.
bool TcpLink::follow_window()
{
    const auto sent = static_cast<std::int64_t>(outbox_.sent());
    if (sent > window_end_) {
        window_end_ = std::max(window_end_, sent + window_left(socket_.get()));
    }
    const auto departed = static_cast<std::uint64_t>(std::min(sent, window_end_));
    if (departed == departed_) {
        return false;
    }
    departed_.store(departed, std::memory_order_release);
    stuck_since_.reset();
    return true;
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
    const std::size_t framed = sizeof(Frame) + length;
    return departed_ == outbox_.queued() && has_buffer_for(socket_.get(), framed) &&
           window_left(socket_.get()) >= static_cast<std::int64_t>(framed);
}

bool TcpLink::has_delivered()
{
    const auto held = transport_.lock();
    const bool is_done = has_delivered_locked();
    if (is_done) {
        to_deliver_.reset();
    }
    return is_done;
}

bool TcpLink::has_delivered_locked()
{
    to_deliver_ = to_deliver_.value_or(departed_);
    return !socket_ || has_timed_out() ||
           undelivered_bytes(socket_.get(), local_) <= outbox_.sent() - *to_deliver_;
}

void TcpLink::detach_from(Bytes region)
{
    try {
        outbox_.detach_from(region);
    } catch (const std::bad_alloc&) {
        mark_broken();
    }
}

void TcpLink::wake_when_writable(bool wanted)
{
    if (std::exchange(wakes_when_writable_, wanted) != wanted) {
        transport_.set_events(*this, socket_.get(), wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
    }
}

Status TcpLink::flush(Completion& completion)
{
    if (departed_ == outbox_.queued()) {
        return UCS_OK;
    }
    if (socket_) {
        completion.mark = outbox_.queued();
        completions_.push_back(completion);
        expect_report();
    }
    return UCS_INPROGRESS;
}

bool TcpLink::has_report() const
{
    return (!completions_.empty() && completions_.front().mark <= departed_) ||
           (blocked_ && outbox_.sent() != sent_when_blocked_);
}

unsigned TcpLink::report()
{
    unsigned count = 0;
    for (; !completions_.empty() && completions_.front().mark <= departed_; ++count) {
        Completion& completion = *completions_.pop_front();
        completion.done(completion, UCS_OK);
    }
    if (blocked_ && has_report()) {
        blocked_ = false;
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

bool TcpLink::read()
{
    Status status = UCS_ERR_NO_MEMORY;
    try {
        status = socket_ ? inbox_.read(socket_.get()) : UCS_ERR_NO_PROGRESS;
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the status says so
    }
    if (status != UCS_OK && status != UCS_ERR_NO_PROGRESS && socket_) {
        status = has_timed_out() ? UCS_ERR_ENDPOINT_TIMEOUT : status;
        transport_.report_departures(*this); // What has left did so before the failure.
        report();
        if (socket_) {
            close();
            sink_->on_error(status);
        }
    }
    return status != UCS_ERR_NO_PROGRESS;
}

void TcpLink::close()
{
    if (!socket_) {
        return;
    }
    inbox_.close();
    completions_.drain([](Completion& /*completion*/) {});
    blocked_ = false;
    transport_.forget(*this, sink_ != nullptr ? socket_.get() : -1);
    const bool is_hopeless = has_timed_out();
    monitor_.reset();
    if (is_hopeless) { // The kernel would otherwise go on trying to deliver what it holds.
        const linger at_once{1, 0};
        setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
        socket_ = {};
    } else {
        transport_.driver().retire(std::move(socket_), local_, outbox_.sent() - departed_);
    }
}

bool TcpLink::is_peer_open() const
{
    return socket_ && !has_hung_up(socket_.get());
}

} // namespace weft::uct::tcp
