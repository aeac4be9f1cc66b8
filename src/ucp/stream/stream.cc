#include "ucp/stream/stream.h"

#include "ucp/proto/parcel.h"
#include "ucp/proto/send.h"

#include <algorithm>

namespace weft::ucp {
namespace {

using State = Parcel::State;

/// The bytes that can be read now, counted no further than `enough`.
std::size_t ready_bytes(Endpoint::Stream& stream, std::size_t enough)
{
    std::size_t total = 0;
    for (const Parcel& parcel : stream.parcels) {
        if (parcel.state != State::whole || total >= enough + stream.consumed) {
            break;
        }
        total += parcel.length;
    }
    return std::min(total - stream.consumed, enough);
}

/// Whether `length` more bytes fit, and leave the receive either done or still short of a unit.
bool takes_whole(const Request& receive, std::size_t length)
{
    const std::size_t end = receive.buffer.position() + length;
    const std::size_t unit = receive.streaming.unit;
    return length <= receive.buffer.left() && (end < unit || end % unit == 0);
}

void finish_receive(Request& receive, Status status)
{
    List<Request, Queued>::erase(receive);
    receive.info.length = receive.buffer.position();
    receive.finish(status);
}

bool finish_if_satisfied(Request& receive)
{
    const bool is_over =
        receive.verdict != UCS_OK || receive.buffer.position() >= receive.streaming.unit;
    if (is_over) {
        finish_receive(receive, receive.verdict);
    }
    return is_over;
}

void read_parcels(Endpoint::Stream& stream, Request& receive, std::size_t length)
{
    while (length != 0 && receive.verdict == UCS_OK) {
        Parcel& parcel = stream.parcels.front();
        const std::size_t part = std::min(length, parcel.length - stream.consumed);
        receive.verdict = receive.buffer.unpack({parcel.data + stream.consumed, part});
        length -= part;
        stream.consumed += part;
        if (stream.consumed == parcel.length) {
            stream.consumed = 0;
            parcel.destroy();
        }
    }
}

void on_filled(void* filler, Status status, void* argument)
{
    Endpoint& endpoint = *static_cast<Endpoint*>(argument);
    Request& receive = endpoint.stream.receives.front();
    receive.streaming.is_filling = false;
    receive.verdict = status;
    receive.buffer.skip(status == UCS_OK ? Request::from(filler).info.length : 0);
    finish_if_satisfied(receive);
    feed_stream(endpoint);
}

/// Null unless a message of this length can land in the first receive's buffer, without a copy.
Request* try_direct_filler(Endpoint& endpoint, std::size_t length)
{
    Request* receive =
        endpoint.stream.receives.empty() ? nullptr : &endpoint.stream.receives.front();
    if (receive == nullptr || receive->streaming.is_filling || !receive->buffer.is_contiguous() ||
        receive->has(Request::immediate) || !takes_whole(*receive, length)) {
        return nullptr;
    }
    Request& filler = make_internal(endpoint.worker, on_filled, &endpoint);
    filler.buffer.open_part_of(receive->buffer, length);
    receive->streaming.is_filling = true;
    return &filler;
}

/// Replaces an offer by a parcel that is getting its payload.
void pull(Parcel& offered)
{
    Parcel& container = offered.make_container();
    container.link_before(offered);
    container.charge(offered.length);
    container.fill_from(offered);
}

/// An offer that was left waiting for lack of room is fetched once the application asks for it.
void fetch_first_offer(Endpoint& endpoint)
{
    List<Parcel>& parcels = endpoint.stream.parcels;
    if (parcels.empty() || parcels.front().state != State::offered) {
        return;
    }
    if (Request* filler = try_direct_filler(endpoint, parcels.front().length)) {
        parcels.front().deliver_to(*filler);
    } else {
        pull(parcels.front());
    }
}

bool is_broken(Endpoint& endpoint)
{
    return !endpoint.stream.parcels.empty() &&
           endpoint.stream.parcels.front().state == State::failed;
}

/// False if it must wait.
bool serve(Endpoint& endpoint, Request& receive)
{
    const std::size_t position = receive.buffer.position();
    const std::size_t unit = receive.streaming.unit;
    const std::size_t end = position + ready_bytes(endpoint.stream, receive.buffer.left());
    read_parcels(endpoint.stream, receive, (end < unit ? end : end - end % unit) - position);
    if (is_broken(endpoint) && receive.buffer.position() < unit) {
        receive.verdict = endpoint.stream.parcels.front().failure;
    }
    return finish_if_satisfied(receive);
}

void start_receive(Endpoint& endpoint, Request& request, const ucp_request_param_t& params)
{
    const ucp_datatype_t type = datatype_of(params);
    const std::size_t length = request.buffer.length();
    const bool wants_all = (flags_of(params) & UCP_STREAM_RECV_FLAG_WAITALL) != 0;
    request.streaming = {wants_all ? length : is_contiguous(type) ? element_size(type) : 1, false};
    if (length == 0) {
        return request.finish(UCS_OK);
    }
    const bool is_first = endpoint.stream.receives.empty();
    const bool is_ready =
        is_first && ready_bytes(endpoint.stream, length) >= request.streaming.unit;
    if (!is_ready && refuse_if_immediate(request)) {
        return;
    }
    endpoint.stream.receives.push_back(request);
    if (is_first) {
        feed_stream(endpoint);
    }
    if (endpoint.life.is_settled && request.is_linked()) {
        finish_receive(request, endpoint.status);
    }
}

} // namespace

void on_stream_message(Endpoint& source, const Arrival& arrival)
{
    Endpoint& endpoint = source.face();
    Endpoint::Stream& stream = endpoint.stream;
    if (arrival.length == 0) {
        return;
    }
    // A filler that is not tied to the endpoint must not be left waiting for a device.
    const bool would_linger = arrival.form == Form::eager && !stream.receives.empty() &&
                              stream.receives.front().buffer.is_on_device();
    if (Request* filler = stream.parcels.empty() && !would_linger
                              ? try_direct_filler(endpoint, arrival.length)
                              : nullptr) {
        return receive(source, arrival, *filler);
    }
    Parcel& parcel = Parcel::keep(source, arrival);
    if (endpoint.life.holder == Endpoint::Holder::released) {
        return parcel.discard(UCS_OK);
    }
    stream.parcels.push_back(parcel);
    // A sender does not expect to wait for the receive, so that happens only when room is short.
    if (parcel.state == State::offered && endpoint.worker.budget.has_room_for(parcel.length)) {
        pull(parcel);
    }
    feed_stream(endpoint);
}

void feed_stream(Endpoint& endpoint)
{
    Endpoint::Queue& receives = endpoint.stream.receives;
    while (!receives.empty() && !receives.front().streaming.is_filling) {
        if (!serve(endpoint, receives.front())) {
            if (const Status status = guarded([&] { fetch_first_offer(endpoint); })) {
                endpoint.fail(status);
            }
            break;
        }
    }
    note_if_readable(endpoint);
}

void note_if_readable(Endpoint& endpoint)
{
    const List<Parcel>& parcels = endpoint.stream.parcels;
    const State state = parcels.empty() ? State::arriving : parcels.front().state;
    if ((state == State::whole || state == State::offered) && endpoint.stream.receives.empty() &&
        endpoint.life.holder == Endpoint::Holder::application) {
        endpoint.worker.readable.include(endpoint);
    } else {
        List<Endpoint, Readable>::erase(endpoint);
    }
}

bool has_stream_data(const Endpoint& endpoint)
{
    const List<Parcel>& parcels = endpoint.stream.parcels;
    return !parcels.empty() && parcels.front().state == State::whole;
}

void move_stream_data(Endpoint& from, Endpoint& to)
{
    to.stream.consumed = std::exchange(from.stream.consumed, 0);
    while (Parcel* parcel = from.stream.parcels.pop_front()) {
        parcel->source_id = to.id;
        to.stream.parcels.push_back(*parcel);
    }
}

void drop_stream_data(Endpoint& endpoint)
{
    endpoint.stream.consumed = 0;
    while (Parcel* parcel = endpoint.stream.parcels.pop_front()) {
        parcel->discard(UCS_OK);
    }
    List<Endpoint, Readable>::erase(endpoint);
}

void end_stream_receives(Endpoint& endpoint, Status status)
{
    Endpoint::Queue& receives = endpoint.stream.receives;
    if (!receives.empty() && receives.front().streaming.is_filling) {
        // Only the far end of a connection to this same worker can still be writing here.
        for (Endpoint& other : endpoint.worker.endpoints) {
            if (other.face_id == endpoint.id) {
                other.fail(status);
                other.finish_all(status);
                break;
            }
        }
    }
    while (!receives.empty()) {
        finish_receive(receives.front(), status);
    }
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void* buffer, size_t count,
                                     const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker);
    return send(endpoint, {0, nullptr, 0, Channel::stream, Request::Sending::free}, buffer, count,
                *param);
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void* buffer, size_t count, size_t* length,
                                     const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker);
    return guarded([&] {
        Request& request = make_request(endpoint.worker, *param, Request::Kind::sized_receive);
        begin(request, [&] {
            open_buffer(request, buffer, count, *param, Buffer::Use::write);
            start_receive(endpoint, request, *param);
        });
        if (request.is_done() && length != nullptr) {
            *length = request.info.length;
        }
        return conclude(request, *param);
    });
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t* length)
{
    Endpoint& endpoint = Endpoint::from(ep);
    Endpoint::Stream& stream = endpoint.stream;
    const Worker::Lock held(endpoint.worker);
    return guarded([&]() -> ucs_status_ptr_t {
        fetch_first_offer(endpoint);
        if (!stream.receives.empty() || ready_bytes(stream, 1) == 0) {
            return as_pointer(endpoint.life.is_settled ? endpoint.status : UCS_OK);
        }
        Parcel& parcel = stream.parcels.front();
        *length = parcel.length - stream.consumed;
        void* data = parcel.advance_data(std::exchange(stream.consumed, 0));
        parcel.lend();
        note_if_readable(endpoint);
        return data;
    });
}

void ucp_stream_data_release(ucp_ep_h /*ep*/, void* data)
{
    Parcel& parcel = Parcel::from_data(data);
    const Worker::Lock held(parcel.worker);
    parcel.destroy();
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t* poll_eps, size_t max_eps,
                               unsigned /*flags*/)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    std::size_t count = 0;
    for (; count < max_eps && !self.readable.empty(); ++count) {
        Endpoint& endpoint = *self.readable.pop_front();
        poll_eps[count] = {&endpoint, endpoint.user_data, 0, {}};
    }
    return static_cast<ssize_t>(count);
}
