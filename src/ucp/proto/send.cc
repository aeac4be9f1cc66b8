#include "ucp/proto/send.h"

#include "ucp/proto/data.h"
#include "ucp/proto/parcel.h"
#include "ucp/proto/rendezvous.h"
#include "ucp/proto/staging.h"

namespace weft::ucp {
namespace {

using Sending = Request::Sending;

/// None while the answer depends on a link that is not there yet.
Protocol choose(const Request& request)
{
    const Endpoint& endpoint = *request.endpoint;
    const std::size_t length = request.buffer.length();
    const Sending::Choice choice = request.sending.choice;
    if (endpoint.profile == nullptr) {
        return Protocol::none;
    }
    if (choice == Sending::eager) {
        return length <= endpoint.profile->segment() ? Protocol::eager : Protocol::eager_multi;
    }
    if (choice == Sending::rendezvous) {
        return Protocol::rendezvous;
    }
    const Protocol planned =
        endpoint.profile
            ->table({Operation::send, request.buffer.is_contiguous(), false, false,
                     request.buffer.memory_type(), request.buffer.memory_type()})
            .choose(length);
    return choice == Sending::synchronous && planned != Protocol::eager ? Protocol::rendezvous
                                                                        : planned;
}

/// Sends the word, `fields`, the first `payload` bytes of the buffer, and the header.
/// UCS_ERR_NO_RESOURCE if there is no room.
Status send_envelope(Request& request, Form form, Bytes fields, std::size_t payload, uct::Hint hint)
{
    const Sending& envelope = request.sending;
    uct::Link& link = *request.endpoint->link;
    const std::size_t size =
        sizeof envelope.word + fields.size() + payload + envelope.header_length;
    const bool is_staged = payload != 0 && request.buffer.is_on_device();
    const Bytes staged = is_staged ? staged_bytes(request) : Bytes();
    std::byte* room = is_staged && staged.empty() ? nullptr : link.reserve(size);
    if (room == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    room = copy_bytes(store(room, envelope.word), fields);
    if (is_staged) {
        copy_bytes(room, staged);
        consume_staged(request, payload, false);
    } else if (!request.buffer.pack({room, payload})) {
        return UCS_ERR_IO_ERROR;
    }
    copy_bytes(room + payload, header_of(envelope));
    static_cast<void>(link.commit(id_of(message_of(envelope.channel, form)), size, hint));
    return UCS_OK;
}

Status send_offer(Request& request, bool attaches_payload)
{
    struct {
        std::uint64_t length;
        Offer offer;
        uct::Key key;
    } fields{request.buffer.length(), {}, {}};
    fields.offer = make_offer(request, attaches_payload, fields.key);
    const bool has_key =
        (fields.offer.flags & (Offer::has_key | Offer::can_lend | Offer::registered)) != 0;
    return send_envelope(request, Form::offer,
                         bytes_of(fields).first(sizeof fields - (has_key ? 0 : sizeof fields.key)),
                         attaches_payload ? fields.length : 0, uct::Hint::more);
}

Status send_first(Request& request, Protocol protocol)
{
    const std::uint64_t length = request.buffer.length();
    if (protocol == Protocol::rendezvous || request.sending.choice == Sending::synchronous) {
        return send_offer(request, protocol == Protocol::eager);
    }
    return protocol == Protocol::eager
               ? send_envelope(request, Form::eager, {}, length, hint_of(request))
               : send_envelope(request, Form::announce, bytes_of(length), 0, uct::Hint::part);
}

/// Waiting for credit takes another call by the sender, which a receiver that can fetch does not.
bool may_skip_the_wait(const Request& request, Protocol protocol)
{
    const Profile* profile = request.endpoint->profile;
    return protocol == Protocol::eager_multi && profile->lanes().can_get &&
           !profile->has_forced_threshold() && request.sending.channel == Channel::tag;
}

bool start_send(Request& request)
{
    Endpoint& endpoint = *request.endpoint;
    Protocol protocol = choose(request);
    const std::size_t charge = charge_for(request.sending.channel, request.buffer.length());
    const bool is_eager = protocol == Protocol::eager || protocol == Protocol::eager_multi;
    const Funds funds = is_eager ? check_credit(request, charge) : Funds::enough;
    if (protocol == Protocol::none ||
        (funds == Funds::awaited && !may_skip_the_wait(request, protocol))) {
        return false;
    }
    protocol = funds != Funds::enough ? Protocol::rendezvous : protocol;
    const bool awaits_match =
        protocol == Protocol::rendezvous || request.sending.choice == Sending::synchronous;
    if ((awaits_match || protocol != Protocol::eager || request.buffer.is_on_device()) &&
        refuse_if_immediate(request)) {
        return true;
    }
    if (const Status status = send_first(request, protocol); status != UCS_OK) {
        request.expects = Request::nothing;
        if (status != UCS_ERR_NO_RESOURCE) {
            request.finish(status);
        }
        return status != UCS_ERR_NO_RESOURCE;
    }
    request.protocol = protocol;
    if (protocol != Protocol::rendezvous) {
        endpoint.credit.available -= charge;
        endpoint.traffic->count_outgoing(protocol, request.buffer.length());
    }
    request.tie.step = send_data;
    return awaits_match || send_data(request);
}

/// MPICH needs a small send on a new endpoint to complete within its call. That is true only once
/// the message is in a link, since the process may end next, so the call waits for the handshake.
void await_link_if_small(Endpoint& endpoint, Request& request, const ucp_request_param_t& params)
{
    constexpr std::size_t max_length = 8 * kib;
    if (request.buffer.length() <= max_length && request.sending.choice <= Sending::eager &&
        !request.buffer.is_on_device() && !has(params, UCP_OP_ATTR_FLAG_NO_IMM_CMPL) &&
        endpoint.pending.empty()) {
        endpoint.worker.wireup.await_link(endpoint);
        request.set(Request::prompt);
    }
}

void keep_header(Request& request)
{
    request.tie.parcel = &Parcel::create(request.worker, request.sending.header_length);
    copy_bytes(request.tie.parcel->data, header_of(request.sending));
    request.sending.header = request.tie.parcel->data;
}

} // namespace

ucs_status_ptr_t send_by_request(Endpoint& endpoint, const Sending& envelope, const void* data,
                                 std::size_t count, const ucp_request_param_t& params) noexcept
{
    return post(endpoint.worker, params, [&](Request& request) {
        open_buffer(request, data, count, params, Buffer::Use::read);
        request.sending = envelope;
        if (envelope.choice == Sending::rendezvous && request.buffer.length() == 0) {
            request.sending.choice = Sending::eager; // MPICH cannot take an empty rendezvous.
        }
        if (request.buffer.is_on_device() && request.buffer.length() < endpoint.eager_limit &&
            envelope.choice != Sending::rendezvous) {
            request.set(Request::stageable);
        }
        if (endpoint.is_connecting()) [[unlikely]] {
            await_link_if_small(endpoint, request, params);
        }
        endpoint.attach(request);
        if (envelope.header_length != 0 && (flags_of(params) & UCP_AM_SEND_FLAG_COPY_HEADER) != 0) {
            keep_header(request);
        }
        endpoint.submit(endpoint.pending, request, start_send);
    });
}

bool is_unstarted_send(const Request& request)
{
    return request.tie.step == start_send;
}

ucs_status_ptr_t track_held(Endpoint& endpoint, const ucp_request_param_t& params) noexcept
{
    return post(endpoint.worker, params, [&](Request& request) {
        request.protocol = Protocol::eager;
        endpoint.attach(request);
        await_departure(request);
    });
}

} // namespace weft::ucp
