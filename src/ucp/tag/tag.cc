#include "ucp/tag/tag.h"

#include "ucp/proto/send.h"

namespace weft::ucp {
namespace {

[[gnu::always_inline]] inline ucs_status_ptr_t send_tagged(ucp_ep_h ep, const void* buffer,
                                                           size_t count, ucp_tag_t tag,
                                                           const ucp_request_param_t& params,
                                                           Request::Sending::Choice choice)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker);
    return guarded([&] {
        return send(endpoint, {tag, nullptr, 0, Channel::tag, choice}, buffer, count, params);
    });
}

bool can_finish_at_once(const Parcel* parcel)
{
    return parcel != nullptr && parcel->state == Parcel::State::whole;
}

void take(Parcel& parcel, Request& request)
{
    request.info.sender_tag = parcel.word;
    parcel.deliver_to(request);
}

ucs_status_ptr_t conclude_receive(Request& request, const ucp_request_param_t& params)
{
    if (request.is_done() && has(params, UCP_OP_ATTR_FIELD_RECV_INFO) &&
        params.recv_info.tag_info != nullptr) {
        *params.recv_info.tag_info = request.info;
    }
    return conclude(request, params);
}

/// MPICH loses a receive from any source whose callback runs inside the call that posts it.
bool must_report_later(const Request& request, ucp_tag_t mask, const ucp_request_param_t& params)
{
    return mask != ~ucp_tag_t{0} && request.callback.recv != nullptr && request.is_done() &&
           has(params, UCP_OP_ATTR_FLAG_NO_IMM_CMPL) && !request.has(Request::immediate);
}

} // namespace

void on_tagged_message(Endpoint& endpoint, const Arrival& arrival)
{
    if (Request* request = endpoint.worker.receives.match(arrival.word)) {
        receive(endpoint, arrival, *request);
    } else {
        keep_unexpected(endpoint, arrival);
    }
}

void keep_unexpected(Endpoint& endpoint, const Arrival& arrival)
{
    endpoint.worker.unexpected.add(Parcel::keep(endpoint, arrival));
}

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void* buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t* param)
{
    return send_tagged(ep, buffer, count, tag, *param, Request::Sending::free);
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void* buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t* param)
{
    return send_tagged(ep, buffer, count, tag, *param, Request::Sending::synchronous);
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void* buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t* param)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    return guarded([&] {
        Request& request = make_request(self, *param, Request::Kind::tag_receive);
        begin(request, [&] {
            request.buffer.open(buffer, count, *param, Buffer::Use::write);
            Parcel* parcel = self.unexpected.find(tag, tag_mask);
            if (!can_finish_at_once(parcel) && refuse_if_immediate(request)) {
                return;
            }
            if (parcel == nullptr) {
                return self.receives.post(request, tag, tag_mask);
            }
            self.unexpected.remove(*parcel);
            take(*parcel, request);
            if (must_report_later(request, tag_mask, *param)) {
                self.report_later(request);
            }
        });
        return conclude_receive(request, *param);
    });
}

ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t* info)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    Parcel* parcel = nullptr;
    guarded([&] { parcel = self.unexpected.find(tag, tag_mask); });
    if (parcel != nullptr && info != nullptr) {
        *info = {parcel->word, parcel->length};
    }
    if (parcel != nullptr && remove != 0) {
        self.unexpected.remove(*parcel);
        parcel->lend();
    }
    return parcel;
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void* buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t* param)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    return guarded([&] {
        Request& request = make_request(self, *param, Request::Kind::tag_receive);
        begin(request, [&] {
            auto* parcel = static_cast<Parcel*>(message);
            require(parcel != nullptr,
                    "ucp_tag_msg_recv_nbx needs a message from ucp_tag_probe_nb");
            request.buffer.open(buffer, count, *param, Buffer::Use::write);
            if (can_finish_at_once(parcel) || !refuse_if_immediate(request)) {
                take(*parcel, request);
            }
        });
        return conclude_receive(request, *param);
    });
}
