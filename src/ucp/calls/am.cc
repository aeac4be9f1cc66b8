// The calls on active messages.
#include "ucp/calls/send.h"

using namespace weft;
using namespace weft::ucp;

namespace {

Envelope::Mode mode_of(std::uint32_t flags)
{
    if ((flags & UCP_AM_SEND_FLAG_EAGER) != 0) {
        return Envelope::eager;
    }
    return (flags & UCP_AM_SEND_FLAG_RNDV) != 0 ? Envelope::rendezvous : Envelope::any;
}

/// The descriptor is consumed whatever happens, unless the caller is only told to try again.
void receive_data(RecvDesc& desc, Request& request, void* buffer, std::size_t count,
                  const ucp_request_param_t& params)
{
    if (desc.state != RecvDesc::State::whole && refuse_if_immediate(request)) {
        return;
    }
    try {
        open_buffer(request, buffer, count, params, Buffer::Use::write);
    } catch (const Error& error) {
        desc.discard(error.status());
        throw;
    }
    desc.deliver_to(request);
    // MPICH needs a request here, and a callback that comes after the call has returned.
    if (request.is_done() && !request.has(Request::immediate)) {
        request.worker.report_later(request);
    } else if (request.is_done() && has(params, UCP_OP_ATTR_FIELD_RECV_INFO)) {
        *params.recv_info.length = request.info.length;
    }
}

} // namespace

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t* param)
{
    return locked(worker, [&](Worker& self) {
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
    return locked(worker, [&](Worker& self) {
        self.am_handlers.set(id, {nullptr, cb, arg, flags});
    });
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void* header, size_t header_length,
                                 const void* buffer, size_t count, const ucp_request_param_t* param)
{
    return locked(ep, [&](Endpoint& endpoint) {
        require(id <= UINT16_MAX, "an active-message id must be at most 65535");
        require(header_length <= max_am_header,
                "the active message's header is longer than the worker's max_am_header");
        const std::uint32_t flags = flags_of(*param);
        const AmWord word{static_cast<std::uint16_t>(id),
                          static_cast<std::uint16_t>(flags & UCP_AM_SEND_FLAG_REPLY),
                          static_cast<std::uint32_t>(header_length)};
        return send(
            endpoint,
            {load<std::uint64_t>(&word), header, word.header_length, Channel::am, mode_of(flags)},
            buffer, count, *param);
    });
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void* data_desc, void* buffer,
                                      size_t count, const ucp_request_param_t* param)
{
    return locked(worker, [&](Worker& self) {
        Request& request = make_request(self, *param, Request::Kind::sized_receive);
        begin(request, [&] {
            receive_data(RecvDesc::from_data(data_desc), request, buffer, count, *param);
        });
        return conclude(request, *param);
    });
}

void ucp_am_data_release(ucp_worker_h worker, void* data)
{
    const Worker::Lock held(Worker::from(worker));
    RecvDesc::from_data(data).discard(UCS_OK);
}
