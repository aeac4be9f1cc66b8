#include "ucp/am/am.h"

#include "ucp/proto/send.h"
#include "ucs/os/log.h"

namespace weft::ucp {
namespace {

/// From now on the endpoint must stay, since the application may keep the handle.
ucp_ep_h lend_for_reply(Endpoint& source)
{
    using Holder = Endpoint::Holder;
    Endpoint& endpoint = source.face();
    Endpoint::Life& life = endpoint.life;
    if (life.holder == Holder::nobody || (life.holder == Holder::released && life.said_goodbye)) {
        life.holder = Holder::borrower;
    }
    return life.holder != Holder::released ? &endpoint : nullptr;
}

/// `attributes` says whether the handler may keep `data`, and whether that is only a descriptor.
Status call(const AmHandler& handler, Endpoint* source, AmWord word, Bytes header,
            const std::byte* data, std::size_t length, std::uint64_t attributes)
{
    ucp_ep_h reply_ep =
        word.wants_reply != 0 && source != nullptr ? lend_for_reply(*source) : nullptr;
    void* payload = const_cast<std::byte*>(data);
    if (handler.legacy_function != nullptr) {
        return handler.legacy_function(handler.argument, payload, length, reply_ep,
                                       attributes != 0 ? UCP_CB_PARAM_FLAG_DATA : 0);
    }
    const ucp_am_recv_param_t params{
        attributes | (reply_ep != nullptr ? UCP_AM_RECV_ATTR_FIELD_REPLY_EP : 0), reply_ep};
    return handler.function(handler.argument, header.empty() ? nullptr : header.data(),
                            header.size(), payload, length, &params);
}

bool exists(const AmHandler& handler)
{
    return handler.function != nullptr || handler.legacy_function != nullptr;
}

void run_handler(const AmHandler& handler, Parcel& parcel)
{
    const bool is_offer = parcel.state == Parcel::State::offered;
    parcel.lend();
    parcel.is_in_handler = true;
    const Status status =
        call(handler, parcel.source(), load<AmWord>(&parcel.word), parcel.header(), parcel.data,
             parcel.length, is_offer ? UCP_AM_RECV_ATTR_FLAG_RNDV : UCP_AM_RECV_ATTR_FLAG_DATA);
    parcel.is_in_handler = false;
    if (parcel.is_unwanted) {
        parcel.destroy();
    } else if (status != UCS_INPROGRESS) {
        parcel.discard(status);
    }
}

Request::Sending::Choice choice_of(std::uint32_t flags)
{
    if ((flags & UCP_AM_SEND_FLAG_EAGER) != 0) {
        return Request::Sending::eager;
    }
    return (flags & UCP_AM_SEND_FLAG_RNDV) != 0 ? Request::Sending::rendezvous
                                                : Request::Sending::free;
}

/// The descriptor is consumed whatever happens, unless the caller is only told to try again.
void receive_data(Parcel& parcel, Request& request, void* buffer, std::size_t count,
                  const ucp_request_param_t& params)
{
    if (parcel.state != Parcel::State::whole && refuse_if_immediate(request)) {
        return;
    }
    try {
        open_buffer(request, buffer, count, params, Buffer::Use::write);
    } catch (const Error& error) {
        parcel.discard(error.status());
        throw;
    }
    parcel.deliver_to(request);
    // MPICH needs a request here, and a callback that comes after the call has returned.
    if (request.is_done() && !request.has(Request::immediate)) {
        request.worker.report_later(request);
    } else if (request.is_done() && has(params, UCP_OP_ATTR_FIELD_RECV_INFO)) {
        *params.recv_info.length = request.info.length;
    }
}

} // namespace

void on_active_message(Endpoint& endpoint, const Arrival& arrival)
{
    const AmHandlers& handlers = endpoint.worker.am_handlers;
    const auto word = load<AmWord>(&arrival.word);
    const AmHandler handler = handlers.get(word.id);
    if (arrival.form == Form::eager && exists(handler) &&
        (handler.flags & UCP_AM_FLAG_PERSISTENT_DATA) == 0 &&
        (address_of(arrival.body.data()) & (handlers.alignment() - 1)) == 0) {
        if (call(handler, &endpoint, word, arrival.header, arrival.body.data(), arrival.length,
                 0) == UCS_INPROGRESS) {
            log::error("the handler of active message %u kept data that it was not offered; "
                       "set it with UCP_AM_FLAG_PERSISTENT_DATA",
                       word.id);
        }
    } else if (Parcel& parcel = Parcel::keep(endpoint, arrival, handlers.alignment());
               arrival.form != Form::announce) {
        present_active_message(parcel);
    }
}

void present_active_message(Parcel& parcel)
{
    const AmHandlers& handlers = parcel.worker.am_handlers;
    const unsigned id = load<AmWord>(&parcel.word).id;
    const AmHandler handler = handlers.get(id);
    if (parcel.state == Parcel::State::failed) {
        parcel.destroy();
    } else if (!exists(handler)) {
        log::warn("dropped an active message, since id %u has no handler", id);
        parcel.discard(UCS_ERR_INVALID_PARAM);
    } else if (parcel.state == Parcel::State::offered && handler.legacy_function != nullptr) {
        parcel.lend(); // So that it is not lost if there is no memory for its payload.
        parcel.make_container(handlers.alignment()).fill_from(parcel);
    } else {
        run_handler(handler, parcel);
    }
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t* param)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    return guarded([&] {
        require(has(*param, UCP_AM_HANDLER_PARAM_FIELD_ID) &&
                    has(*param, UCP_AM_HANDLER_PARAM_FIELD_CB),
                "an active-message handler needs an id and a callback");
        self.am_handlers.set(param->id,
                             {param->cb, nullptr,
                              value_or(*param, UCP_AM_HANDLER_PARAM_FIELD_ARG, param->arg),
                              value_or(*param, UCP_AM_HANDLER_PARAM_FIELD_FLAGS, param->flags)});
    });
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void* arg, uint32_t flags)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    return guarded([&] { self.am_handlers.set(id, {nullptr, cb, arg, flags}); });
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void* header, size_t header_length,
                                 const void* buffer, size_t count, const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker);
    return guarded([&] {
        require(id <= UINT16_MAX, "an active-message id must be at most 65535");
        require(header_length <= max_am_header,
                "the active message's header is longer than the worker's max_am_header");
        const std::uint32_t flags = flags_of(*param);
        const AmWord word{static_cast<std::uint16_t>(id),
                          static_cast<std::uint16_t>(flags & UCP_AM_SEND_FLAG_REPLY),
                          static_cast<std::uint32_t>(header_length)};
        return send(
            endpoint,
            {load<std::uint64_t>(&word), header, word.header_length, Channel::am, choice_of(flags)},
            buffer, count, *param);
    });
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void* data_desc, void* buffer,
                                      size_t count, const ucp_request_param_t* param)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    return guarded([&] {
        Request& request = make_request(self, *param, Request::Kind::sized_receive);
        begin(request,
              [&] { receive_data(Parcel::from_data(data_desc), request, buffer, count, *param); });
        return conclude(request, *param);
    });
}

void ucp_am_data_release(ucp_worker_h worker, void* data)
{
    const Worker::Lock held(Worker::from(worker));
    Parcel::from_data(data).discard(UCS_OK);
}
