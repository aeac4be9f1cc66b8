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

/// The usual receive: of plain memory, with no message waiting. Nothing in it can fail.
template <bool at_a_glance>
[[gnu::always_inline]] inline void* try_post_receive(Worker& worker, void* buffer, size_t count,
                                                     ucp_tag_t tag, ucp_tag_t mask,
                                                     const ucp_request_param_t& params)
{
    std::size_t length = 0;
    if (!is_plain<at_a_glance>(worker.devices, buffer, count, params, length) ||
        has(params, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) || !worker.unexpected.empty() ||
        !worker.requests.has_spare()) [[unlikely]] {
        return nullptr;
    }
    Request& request = make_request(worker, params, Request::Kind::tag_receive);
    request.reset(Request::posting);
    request.buffer.open({static_cast<std::byte*>(buffer), length});
    worker.receives.post(request, tag, mask);
    return request.handle();
}

/// The call itself does only what needs no other call, and jumps to this for the rest.
[[gnu::noinline]] ucs_status_ptr_t receive_otherwise(Worker& worker, void* buffer, size_t count,
                                                     ucp_tag_t tag, ucp_tag_t mask,
                                                     const ucp_request_param_t& params)
{
    const Worker::Lock held(worker);
    void* handle = try_post_receive<false>(worker, buffer, count, tag, mask, params);
    return handle != nullptr ? handle : receive_tagged(worker, buffer, count, tag, mask, params);
}

} // namespace

} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void* buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t* param)
{
    Worker& self = Worker::from(worker);
    void* handle = self.is_shared()
                       ? nullptr
                       : try_post_receive<true>(self, buffer, count, tag, tag_mask, *param);
    return handle != nullptr ? handle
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
