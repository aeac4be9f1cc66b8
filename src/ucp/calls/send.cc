#include "ucp/calls/send.h"

namespace weft::ucp {
namespace {

/// MPICH needs a small send on a new endpoint to complete within its call. That is true only once
/// the message is in a link, since the process may end next, so the call waits for the handshake.
bool must_await_link(const Session& session, const Envelope& envelope, const Buffer& buffer,
                     const ucp_request_param_t& params)
{
    constexpr std::size_t max_length = 8 * kib;
    const bool is_eager = envelope.mode <= Envelope::eager ||
                          (envelope.mode == Envelope::rendezvous && buffer.length() == 0);
    return session.is_connecting() && !session.has_pending() && is_eager &&
           buffer.length() <= max_length && !buffer.is_on_device() &&
           !has(params, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
}

} // namespace

ucs_status_ptr_t send_by_request(Endpoint& endpoint, const Envelope& envelope, const void* data,
                                 std::size_t count, const ucp_request_param_t& params) noexcept
{
    return post(endpoint.worker(), params, [&](Request& request) {
        open_buffer(request, data, count, params, Buffer::Use::read);
        uct::Hint hint = uct::Hint::more;
        if (must_await_link(endpoint.session, envelope, request.buffer, params)) [[unlikely]] {
            endpoint.worker().wireup.await_link(endpoint);
            hint = uct::Hint::now;
        }
        auto& op = request.become<EagerSend>(endpoint.session, envelope, hint);
        if (envelope.header_length != 0 && (flags_of(params) & UCP_AM_SEND_FLAG_COPY_HEADER) != 0) {
            op.keep_header();
        }
        if (has(params, UCP_OP_ATTR_FLAG_FAST_CMPL) &&
            request.buffer.length() < SendTuner::max_length) {
            op.prefer_eager();
        }
        endpoint.session.submit(op);
    });
}

ucs_status_ptr_t track_held(Endpoint& endpoint, const ucp_request_param_t& params) noexcept
{
    return post(endpoint.worker(), params, [&](Request& request) {
        request.protocol = Protocol::eager;
        request.become<EagerSend>(endpoint.session, Envelope{}).depart();
    });
}

} // namespace weft::ucp
