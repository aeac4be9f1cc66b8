// Checks what a link delivers, and hands it to its protocol. A handler that returns false has
// found the message malformed, which ends the endpoint.
#include "ucp/am/am.h"
#include "ucp/proto/cancel.h"
#include "ucp/proto/data.h"
#include "ucp/proto/loan.h"
#include "ucp/proto/parcel.h"
#include "ucp/proto/rendezvous.h"
#include "ucp/rma/flush.h"
#include "ucp/rma/target.h"
#include "ucp/stream/stream.h"
#include "ucp/tag/tag.h"
#include "ucp/wireup/lifecycle.h"

namespace weft::ucp {
namespace {

bool split_off_header(Arrival& arrival)
{
    const std::size_t length = load<AmWord>(&arrival.word).header_length;
    if (length > arrival.body.size()) {
        return false;
    }
    arrival.header = arrival.body.last(length);
    arrival.body = arrival.body.first(arrival.body.size() - length);
    return true;
}

bool parse(Arrival& arrival)
{
    if (!take(arrival.body, arrival.word) ||
        (arrival.channel == Channel::am && !split_off_header(arrival))) {
        return false;
    }
    arrival.length = arrival.body.size();
    if (arrival.form == Form::eager) {
        return true;
    }
    if (!take(arrival.body, arrival.length)) {
        return false;
    }
    if (arrival.form == Form::announce) {
        return arrival.length != 0 && arrival.body.empty();
    }
    return take(arrival.body, arrival.offer) && arrival.offer.memory_type < UCS_MEMORY_TYPE_LAST &&
           (arrival.brings_payload() ? arrival.body.size() == arrival.length
                                     : arrival.body.size() <= sizeof(uct::Key));
}

bool admit(Endpoint& endpoint, Channel channel, Protocol protocol, std::size_t length)
{
    endpoint.traffic->count_incoming(protocol, length);
    const std::size_t charge = charge_for(channel, length);
    return charge == 0 || endpoint.worker.budget.admit(endpoint, charge);
}

bool on_envelope(Endpoint& endpoint, uct::MessageId id, Bytes data)
{
    Arrival arrival{static_cast<Channel>(id / 3), static_cast<Form>(id % 3), 0, 0, data, {}, {}};
    const Protocol protocol =
        arrival.form == Form::announce ? Protocol::eager_multi : Protocol::eager;
    if (!parse(arrival) || endpoint.inflow.assembly != nullptr ||
        (arrival.brings_payload() && !admit(endpoint, arrival.channel, protocol, arrival.length))) {
        return false;
    }
    constexpr std::array channels{on_tagged_message, on_active_message, on_stream_message};
    channels[static_cast<std::size_t>(arrival.channel)](endpoint, arrival);
    return true;
}

Status status_from_peer(std::int32_t number)
{
    return number <= UCS_OK && number > UCS_ERR_LAST ? static_cast<Status>(number)
                                                     : UCS_ERR_IO_ERROR;
}

bool on_finished(Endpoint& endpoint, const Finished& message)
{
    Request* request = endpoint.find(message.request, Request::finished);
    const Status status = status_from_peer(message.status);
    if (request == nullptr || (request->has(Request::one_sided) && status == UCS_OK)) {
        return false;
    }
    if (request->has(Request::reading) && !request->has(Request::one_sided)) {
        finish_flush(*request, status);
    } else {
        request->tie.is_across = message.is_across != 0 && request->buffer.is_on_device();
        finish_rendezvous(*request, status, static_cast<Protocol>(message.protocol));
    }
    return true;
}

bool on_ask(Endpoint& endpoint, const AskCredit& ask)
{
    return endpoint.worker.budget.on_ask(endpoint, ask);
}

template <class T>
bool with(bool (*handler)(Endpoint&, const T&), Endpoint& endpoint, Bytes data)
{
    T record{};
    return take(data, record) && data.empty() && handler(endpoint, record);
}

template <class T>
bool with(bool (*handler)(Endpoint&, const T&, Bytes), Endpoint& endpoint, Bytes data)
{
    T header{};
    return take(data, header) && handler(endpoint, header, data);
}

bool dispatch(Endpoint& endpoint, uct::MessageId id, Bytes data)
{
    switch (static_cast<Message>(id)) {
    case Message::data:
        return with(on_data, endpoint, data);
    case Message::clear:
        return with(on_clear, endpoint, data);
    case Message::finished:
        return with(on_finished, endpoint, data);
    case Message::ask_credit:
        return with(on_ask, endpoint, data);
    case Message::grant_credit:
        return with(on_grant, endpoint, data);
    case Message::put:
        return with(on_put, endpoint, data);
    case Message::get:
        return with(on_get, endpoint, data);
    case Message::atomic:
        return with(on_atomic, endpoint, data);
    case Message::flush:
        return with(on_flush, endpoint, data);
    case Message::loan:
        return with(on_loan, endpoint, data);
    case Message::loan_return:
        return with(on_loan_returned, endpoint, data);
    case Message::withdraw:
        return with(on_withdraw, endpoint, data);
    case Message::goodbye:
        return with(on_goodbye, endpoint, data);
    }
    return id < id_of(Message::data) && on_envelope(endpoint, id, data);
}

template <class Handler>
[[gnu::always_inline]] inline void handle(Endpoint& endpoint, uct::MessageId id, Handler handler)
{
    try {
        if (!handler()) [[unlikely]] {
            endpoint.fail_on_bad_message(static_cast<Message>(id));
        }
    } catch (const std::exception&) {
        endpoint.fail(report_exception());
    }
}

[[gnu::noinline]] void handle_message(Endpoint& endpoint, uct::MessageId id, Bytes data) noexcept
{
    handle(endpoint, id, [&] { return dispatch(endpoint, id, data); });
}

} // namespace

/// The commonest message, an eager one for the oldest receive, takes the shortest way.
void Endpoint::on_message(uct::MessageId message, Bytes data) noexcept
{
    Bytes payload = data;
    ucp_tag_t tag = 0;
    const bool is_eager =
        message == id_of(message_of(Channel::tag, Form::eager)) && take(payload, tag);
    const std::size_t charge = charge_for(Channel::tag, payload.size());
    const bool is_usual = is_eager && (charge == 0 || credit.has_slack_for(charge));
    Request* request = is_usual ? worker.receives.match_oldest(tag) : nullptr;
    if (request == nullptr) {
        return handle_message(*this, message, data);
    }
    if (charge != 0) {
        worker.budget.spend(credit, charge);
    }
    traffic->count_incoming(Protocol::eager, payload.size());
    receive_whole(*request, payload);
}

/// It must answer, so a failure here waits for on_landed.
MutableBytes Endpoint::on_bulk(const uct::Bulk& bulk) noexcept
{
    try {
        return bulk.id == id_of(Message::put) ? place_put(*this, bulk) : place_data(*this, bulk);
    } catch (const std::exception&) {
        inflow.is_starved = true;
        return {&inflow.spill, 1};
    }
}

void Endpoint::on_landed(const uct::Bulk& bulk, std::size_t length) noexcept
{
    handle(*this, bulk.id, [&] {
        if (inflow.is_starved) {
            throw std::bad_alloc();
        }
        return bulk.id == id_of(Message::put)
                   ? on_put_landed(*this, bulk, length)
                   : bulk.id == id_of(Message::data) && on_data_landed(*this, bulk, length);
    });
    if (bulk.offset + length == bulk.length) {
        inflow.staging.reset();
    }
}

} // namespace weft::ucp
