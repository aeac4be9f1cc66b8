// Tagged receives and probes.
#include "ucp/core/worker.h"

namespace weft::ucp {
namespace {

bool can_finish_at_once(const RecvDesc* desc)
{
    return desc != nullptr && desc->state == RecvDesc::State::whole;
}

void take(RecvDesc& desc, Request& request)
{
    request.info.sender_tag = desc.word;
    desc.deliver_to(request);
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

[[gnu::noinline]] ucs_status_ptr_t receive_tagged(Worker& worker, void* buffer, size_t count,
                                                  ucp_tag_t tag, ucp_tag_t mask,
                                                  const ucp_request_param_t& params) noexcept
{
    return guarded([&] {
        Request& request = make_request(worker, params, Request::Kind::tag_receive);
        begin(request, [&] {
            open_buffer(request, buffer, count, params, Buffer::Use::write);
            RecvDesc* desc = worker.unexpected.find(tag, mask);
            if (!can_finish_at_once(desc) && refuse_if_immediate(request)) {
                return;
            }
            if (desc == nullptr) {
                return worker.receives.post(request, tag, mask);
            }
            worker.unexpected.remove(*desc);
            take(*desc, request);
            if (must_report_later(request, mask, params)) {
                worker.report_later(request);
            }
        });
        return conclude_receive(request, params);
    });
}

/// Whether the buffer is plain memory, and a request for it cannot fail.
template <bool at_a_glance>
[[gnu::always_inline]] inline bool is_usual(Worker& worker, void* buffer, size_t count,
                                            const ucp_request_param_t& params, std::size_t& length)
{
    return is_plain<at_a_glance>(worker.devices, buffer, count, params, length) &&
           !has(params, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) && worker.requests.has_spare();
}

[[gnu::always_inline]] inline Request& make_usual(Worker& worker, void* buffer, size_t length,
                                                  const ucp_request_param_t& params)
{
    Request& request = make_request(worker, params, Request::Kind::tag_receive);
    request.buffer.open({static_cast<std::byte*>(buffer), length});
    return request;
}

[[gnu::always_inline]] inline void* post_usual(Worker& worker, void* buffer, size_t length,
                                               ucp_tag_t tag, ucp_tag_t mask,
                                               const ucp_request_param_t& params)
{
    Request& request = make_usual(worker, buffer, length, params);
    request.reset(Request::posting);
    worker.receives.post(request, tag, mask);
    return request.handle();
}

/// The call itself does only what needs no other call, and jumps to this for the rest.
[[gnu::noinline]] ucs_status_ptr_t receive_otherwise(Worker& worker, void* buffer, size_t count,
                                                     ucp_tag_t tag, ucp_tag_t mask,
                                                     const ucp_request_param_t& params)
{
    const Worker::Lock held(worker);
    std::size_t length = 0;
    if (!is_usual<false>(worker, buffer, count, params, length) || !worker.unexpected.are_few()) {
        return receive_tagged(worker, buffer, count, tag, mask, params);
    }
    RecvDesc* desc = worker.unexpected.find(tag, mask);
    if (desc == nullptr) {
        return post_usual(worker, buffer, length, tag, mask, params);
    }
    if (!can_finish_at_once(desc)) {
        return receive_tagged(worker, buffer, count, tag, mask, params);
    }
    Request& request = make_usual(worker, buffer, length, params);
    request.info.sender_tag = desc->word;
    worker.unexpected.remove(*desc);
    receive_whole(request, {desc->data, desc->length});
    desc->destroy();
    if (must_report_later(request, mask, params)) {
        worker.report_later(request);
    }
    return conclude_receive(request, params);
}

} // namespace

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void* buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t* param)
{
    Worker& self = Worker::from(worker);
    std::size_t length = 0;
    return !self.is_shared() && self.unexpected.empty() &&
                   is_usual<true>(self, buffer, count, *param, length)
               ? post_usual(self, buffer, length, tag, tag_mask, *param)
               : receive_otherwise(self, buffer, count, tag, tag_mask, *param);
}

ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t* info)
{
    Worker& self = Worker::from(worker);
    const Worker::Lock held(self);
    RecvDesc* desc = nullptr;
    guarded([&] { desc = self.unexpected.find(tag, tag_mask); });
    if (desc != nullptr && info != nullptr) {
        *info = {desc->word, desc->length};
    }
    if (desc != nullptr && remove != 0) {
        self.unexpected.remove(*desc);
        desc->hand_over(self.held_descs);
    }
    return desc;
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void* buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t* param)
{
    return locked(worker, [&](Worker& self) {
        Request& request = make_request(self, *param, Request::Kind::tag_receive);
        begin(request, [&] {
            auto* desc = static_cast<RecvDesc*>(message);
            require(desc != nullptr, "ucp_tag_msg_recv_nbx needs a message from ucp_tag_probe_nb");
            open_buffer(request, buffer, count, *param, Buffer::Use::write);
            if (can_finish_at_once(desc) || !refuse_if_immediate(request)) {
                take(*desc, request);
            }
        });
        return conclude_receive(request, *param);
    });
}
