// The calls on streams.
#include "ucp/calls/send.h"

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void* buffer, size_t count,
                                     const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker());
    return send(endpoint, {0, nullptr, 0, Channel::stream, Envelope::any}, buffer, count, *param);
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void* buffer, size_t count, size_t* length,
                                     const ucp_request_param_t* param)
{
    return locked(ep, [&](Endpoint& endpoint) {
        Request& request = make_request(endpoint.worker(), *param, Request::Kind::sized_receive);
        begin(request, [&] {
            open_buffer(request, buffer, count, *param, Buffer::Use::write);
            endpoint.stream.post_receive(request, *param);
        });
        if (request.is_done() && length != nullptr) {
            *length = request.info.length;
        }
        return conclude(request, *param);
    });
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t* length)
{
    return locked(ep, [&](Endpoint& endpoint) -> ucs_status_ptr_t {
        if (RecvDesc* desc = endpoint.stream.take_piece(*length)) {
            desc->hand_over(endpoint.worker().held_descs);
            return desc->data;
        }
        const Session& session = endpoint.session;
        return as_pointer(session.state() == Session::State::closed ? session.status() : UCS_OK);
    });
}

void ucp_stream_data_release(ucp_ep_h /*ep*/, void* data)
{
    RecvDesc& desc = RecvDesc::from_data(data);
    const Worker::Lock held(desc.worker);
    desc.destroy();
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t* poll_eps, size_t max_eps,
                               unsigned /*flags*/)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    std::size_t count = 0;
    for (; count < max_eps && !self.readable.empty(); ++count) {
        Endpoint& endpoint = Endpoint::of(self.readable.pop_front()->session);
        poll_eps[count] = {&endpoint, endpoint.user.data, 0, {}};
    }
    return static_cast<ssize_t>(count);
}
