#include "ucp/stream/stream.h"

#include <algorithm>

namespace weft::ucp {
namespace {

using State = RecvDesc::State;

std::size_t unit_of(Request& receive)
{
    return receive.as<Request::StreamRecv>().unit;
}

/// Whether `length` more bytes fit, and leave the receive either done or still short of a unit.
bool takes_whole(Request& receive, std::size_t length)
{
    const std::size_t end = receive.buffer.position() + length;
    const std::size_t unit = unit_of(receive);
    return length <= receive.buffer.left() && (end < unit || end % unit == 0);
}

void finish_receive(Request& receive, Status status)
{
    receive.unlink();
    receive.info.length = receive.buffer.position();
    receive.finish(status);
}

bool finish_if_satisfied(Request& receive)
{
    const bool is_over = receive.result != UCS_OK || receive.buffer.position() >= unit_of(receive);
    if (is_over) {
        finish_receive(receive, receive.result);
    }
    return is_over;
}

} // namespace

/// The bytes that can be read now, counted no further than `enough`.
std::size_t Stream::ready_bytes(std::size_t enough)
{
    std::size_t total = 0;
    for (const RecvDesc& desc : descs_) {
        if (desc.state != State::whole || total >= enough + consumed_) {
            break;
        }
        total += desc.length;
    }
    return std::min(total - consumed_, enough);
}

void Stream::read_into(Request& receive, std::size_t length)
{
    while (length != 0 && receive.result == UCS_OK) {
        RecvDesc& desc = descs_.front();
        const std::size_t part = std::min(length, desc.length - consumed_);
        receive.result = receive.buffer.unpack({desc.data + consumed_, part});
        length -= part;
        consumed_ += part;
        if (consumed_ == desc.length) {
            consumed_ = 0;
            desc.destroy();
        }
    }
}

void Stream::on_filled(void* filler, Status status, void* self)
{
    Stream& stream = *static_cast<Stream*>(self);
    Request& receive = stream.receives_.front();
    receive.as<Request::StreamRecv>().is_filling = false;
    receive.result = status;
    receive.buffer.skip(status == UCS_OK ? Request::from(filler).info.length : 0);
    finish_if_satisfied(receive);
    stream.feed();
}

/// Null unless a message of this length can land in the first receive's buffer, without a copy.
Request* Stream::try_direct_filler(std::size_t length)
{
    Request* receive = receives_.empty() ? nullptr : &receives_.front();
    if (receive == nullptr || is_being_filled() || !receive->buffer.is_contiguous() ||
        receive->has(Request::immediate) || !takes_whole(*receive, length)) {
        return nullptr;
    }
    Request& filler = make_internal(session.worker, on_filled, this);
    filler.buffer.open_part_of(receive->buffer, length);
    receive->as<Request::StreamRecv>().is_filling = true;
    return &filler;
}

/// A payload that was left at its sender for lack of room is fetched once the application asks.
void Stream::fetch_first_rts()
{
    if (first_state() != State::rts) {
        return;
    }
    if (Request* filler = try_direct_filler(descs_.front().length)) {
        descs_.front().deliver_to(*filler);
    } else {
        descs_.front().fetch_payload();
    }
}

/// False if it must wait.
bool Stream::serve(Request& receive)
{
    const std::size_t position = receive.buffer.position();
    const std::size_t unit = unit_of(receive);
    const std::size_t end = position + ready_bytes(receive.buffer.left());
    read_into(receive, (end < unit ? end : end - end % unit) - position);
    if (first_state() == State::failed && receive.buffer.position() < unit) {
        receive.result = descs_.front().failure;
    }
    return finish_if_satisfied(receive);
}

void Stream::post_receive(Request& request, const ucp_request_param_t& params)
{
    const ucp_datatype_t type = datatype_of(params);
    const std::size_t length = request.buffer.length();
    const bool wants_all = (flags_of(params) & UCP_STREAM_RECV_FLAG_WAITALL) != 0;
    const std::size_t unit = wants_all ? length : is_contiguous(type) ? element_size(type) : 1;
    request.state = Request::StreamRecv{unit, false};
    if (length == 0) {
        return request.finish(UCS_OK);
    }
    const bool is_first = receives_.empty();
    if ((!is_first || ready_bytes(length) < unit) && refuse_if_immediate(request)) {
        return;
    }
    receives_.push_back(request);
    if (is_first) {
        feed();
    }
    if (session.state() == Session::State::closed && request.is_linked()) {
        finish_receive(request, session.status());
    }
}

RecvDesc* Stream::take_piece(std::size_t& length)
{
    fetch_first_rts();
    if (!receives_.empty() || ready_bytes(1) == 0) {
        return nullptr;
    }
    RecvDesc* desc = descs_.pop_front();
    length = desc->length - consumed_;
    desc->advance_data(std::exchange(consumed_, 0));
    note_if_readable();
    return desc;
}

void Stream::on_message(Session& source, const Arrival& arrival)
{
    if (arrival.length == 0) {
        return;
    }
    // A filler that is no operation of the session must not be left waiting for a device.
    const bool would_linger = arrival.form == Form::eager && !receives_.empty() &&
                              receives_.front().buffer.is_on_device();
    if (Request* filler =
            descs_.empty() && !would_linger ? try_direct_filler(arrival.length) : nullptr) {
        return receive(source, arrival, *filler);
    }
    RecvDesc& desc = RecvDesc::keep(source, arrival, this);
    if (reader_ == Reader::gone) {
        return desc.discard(UCS_OK);
    }
    descs_.push_back(desc);
    // A sender does not expect to wait for the receive, so that happens only when room is short.
    if (desc.state == State::rts && session.worker.budget.has_room_for(desc.length)) {
        desc.fetch_payload();
    }
    feed();
}

void Stream::feed()
{
    while (!receives_.empty() && !is_being_filled()) {
        if (!serve(receives_.front())) {
            if (const Status status = guarded([&] { fetch_first_rts(); })) {
                session.fail(status);
            }
            break;
        }
    }
    note_if_readable();
}

void Stream::note_if_readable()
{
    if ((has_data() || first_state() == State::rts) && receives_.empty() &&
        reader_ == Reader::present) {
        readable_.include(*this);
    } else {
        unlink();
    }
}

void Stream::set_reader(Reader reader)
{
    reader_ = reader;
    while (reader == Reader::gone && !descs_.empty()) {
        consumed_ = 0;
        descs_.front().discard(UCS_OK);
    }
    note_if_readable();
}

void Stream::take_data_from(Stream& other)
{
    consumed_ = std::exchange(other.consumed_, 0);
    while (RecvDesc* desc = other.descs_.pop_front()) {
        desc->source_id = session.local_id;
        desc->listener = this;
        descs_.push_back(*desc);
    }
}

void Stream::end_receives(Status status)
{
    while (!receives_.empty()) {
        finish_receive(receives_.front(), status);
    }
}

} // namespace weft::ucp
