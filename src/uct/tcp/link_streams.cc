// How a TCP link works with its streams, which stream_wire.h describes.
#include "ucs/base/text.h"
#include "uct/tcp/stream_receiver.h"
#include "uct/tcp/transport.h"

namespace weft::uct::tcp {

std::vector<std::string> TcpLink::explain() const
{
    const TcpDriver& driver = transport_.driver();
    std::vector<std::string> lines{
        is_encrypted() ? "encrypted with TLS 1.3"
                       : "not encrypted, which UCX_TCP_ENCRYPT=y would do",
        "streams for long payloads: " + driver.pool().describe(driver.streams(), min_streams)};
    if (sender_ && sender_->is_open()) {
        lines.push_back(sender_->describe());
    }
    const std::uint64_t sent = sender_ ? sender_->writer.queued() : 0;
    const std::uint64_t received = receiver_ ? receiver_->arrivals.delivered() : 0;
    if (sent + received != 0) {
        lines.push_back(format("streams have sent %s and received %s", size_text(sent).c_str(),
                               size_text(received).c_str()));
    }
    return lines;
}

// Sending.

bool TcpLink::wants_striping(std::size_t payload)
{
    if (sender_ && sender_->is_open()) {
        return sender_->wants(payload, transport_.burst());
    }
    const TcpDriver& driver = transport_.driver();
    if (!meter_.has_earned(payload, driver.streams()) || !socket_ ||
        driver.offer_stream_threads() < min_streams) {
        return false;
    }
    try {
        if (!sender_) {
            auto made = std::make_unique<StreamSender>(*this);
            const auto held = transport_.lock();
            sender_ = std::move(made);
            transport_.add_streaming(*this);
        }
        sender_->open();
    } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): it does without
    }
    return false;
}

/// Nothing if the link must take the payload itself after all.
std::optional<Status> TcpLink::try_striping(MessageId id, Bytes header, Bytes payload, Hint hint)
{
    auto held = transport_.lock();
    if (!sender_->writer.has_room()) {
        if (!is_parked_) {
            write();
        }
        awaits_streams_ = true;
        note_blocked();
        return UCS_ERR_NO_RESOURCE;
    }
    std::byte* room = reserve_locked(sizeof(Striped) + header.size());
    if (room == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (!sender_->try_add(payload, outbox_.queued())) {
        return {};
    }
    const Striped striped{static_cast<std::uint32_t>(payload.size()), id,
                          std::exchange(is_fenced_, false)};
    queue_control(room, Control::striped, bytes_of(striped), header);
    unannounced_ += payload.size();
    return release(held, hint);
}

void TcpLink::queue_control(std::byte* room, Control id, Bytes record, Bytes rest)
{
    const Frame frame{static_cast<std::uint32_t>(record.size() + rest.size()),
                      static_cast<MessageId>(id), Frame::control, 0};
    copy_bytes(copy_bytes(store(room, frame), record), rest);
    outbox_.commit(sizeof frame + frame.length);
}

/// A busy link is always full, so these pass its limit. Only a few may, since the peer provokes
/// some.
bool TcpLink::send_control(Control id, Bytes record)
{
    constexpr unsigned max_beyond_limit = 8;
    auto held = transport_.lock();
    controls_waiting_ = outbox_.sent() < first_control_ ? controls_waiting_ : 0;
    std::byte* room = controls_waiting_ < max_beyond_limit
                          ? reserve_locked(record.size(), Limit::waived)
                          : nullptr;
    if (room != nullptr) {
        queue_control(room, id, record);
        if (controls_waiting_++ == 0) {
            first_control_ = outbox_.sent() + outbox_.unsent_bytes();
        }
        release(held, Hint::now);
    }
    return room != nullptr;
}

/// A thread may have written what it has not yet counted.
void TcpLink::follow_streams_up_to(std::uint64_t position)
{
    if (sender_ && sender_->writer.departed() < position) {
        const auto held = transport_.lock();
        sender_->writer.follow_up_to(position);
    }
}

void TcpLink::end_sending()
{
    if (!std::exchange(broken_, true)) {
        shutdown(socket_.get(), SHUT_WR);
    }
}

bool TcpLink::is_striping(Bytes region) const
{
    return sender_ && sender_->writer.refers_to(region);
}

void TcpLink::detach_streams_from(Bytes region)
{
    if (sender_ && !sender_->writer.detach_from(region)) {
        mark_broken();
    }
}

// Receiving.

void TcpLink::tell_landed()
{
    if (const std::optional<Landed> landed = receiver_->take_landed()) {
        queue_control(outbox_.reserve(sizeof(Frame) + sizeof *landed), Control::landed,
                      bytes_of(*landed));
    }
}

void TcpLink::on_ask(const Ask& ask)
{
    if (!receiver_) {
        receiver_ = std::make_unique<StreamReceiver>(*this, *sink_);
        inbox_.open(receiver_->arrivals);
        const auto held = transport_.lock();
        transport_.add_streaming(*this);
    }
    receiver_->on_ask(ask);
}

bool TcpLink::on_control(MessageId id, Bytes data)
{
    const auto control = static_cast<Control>(id);
    if (Striped striped{}; control == Control::striped && receiver_ && take(data, striped)) {
        return receiver_->arrivals.on_striped(striped, data);
    }
    if (Ask ask{}; control == Control::ask && take(data, ask)) {
        on_ask(ask);
        return true;
    }
    if (Grant grant{}; control == Control::grant && sender_ && take(data, grant)) {
        sender_->on_grant(grant);
        return true;
    }
    if (Landed landed{}; control == Control::landed && sender_ && take(data, landed)) {
        follow_streams_up_to(landed.position);
        report();
        return true;
    }
    return false;
}

/// The peer's end is reported only after all that its streams still bring.
unsigned TcpLink::serve_streams()
{
    expect_report();
    if (!receiver_) {
        return 0;
    }
    const unsigned count = receiver_->progress();
    if (!socket_) {
        return count;
    }
    Status status = receiver_->failure();
    status = status == UCS_OK && !receiver_->arrivals.awaits_payload() ? end_ : status;
    if (status != UCS_OK) {
        fail(status);
        return count + 1;
    }
    const bool is_paused = end_ != UCS_OK || receiver_->arrivals.is_full();
    if (std::exchange(is_paused_, is_paused) != is_paused && transport_.may_sleep()) {
        const auto held = transport_.lock();
        wake_for(EPOLLIN, !is_paused);
    }
    return count;
}

} // namespace weft::uct::tcp
