// Tagged sends, with short cuts for an eager message that goes into a ring.
//
// A store to the ring waits for its line, and the stores behind it wait too, of which a processor
// holds only a few dozen. So even saving a register slows a burst, and each function here does the
// most usual case and jumps to another for the rest.
#include "ucp/calls/send.h"

namespace weft::ucp {
namespace {

// Each takes the arguments of ucp_tag_send_nbx in their order, so that a jump moves none of them.

[[gnu::noinline]] ucs_status_ptr_t send_anyhow(Endpoint& endpoint, const void* data,
                                               std::size_t count, ucp_tag_t tag,
                                               const ucp_request_param_t& params)
{
    return send(endpoint, {tag, nullptr, 0, Channel::tag, Envelope::any}, data, count, params);
}

[[gnu::noinline]] ucs_status_ptr_t send_later(Endpoint& endpoint, const void* data,
                                              std::size_t count, ucp_tag_t tag,
                                              const ucp_request_param_t& params)
{
    return send_by_request(endpoint, {tag, nullptr, 0, Channel::tag, Envelope::any}, data, count,
                           params);
}

/// Gives a message to this same worker's matcher. One that would cost credit to keep is left to the
/// link, whose far end grants that.
bool deliver_to_self(Endpoint& endpoint, ucp_tag_t tag, Bytes payload)
{
    Worker& worker = endpoint.worker();
    Request* request = worker.receives.match(tag);
    if (request == nullptr && charge_for(Channel::tag, payload.size()) != 0) {
        return false;
    }
    if (request == nullptr) {
        worker.unexpected.add(RecvDesc::keep_whole(worker, tag, payload));
    } else if (request->callback.recv == nullptr) {
        receive_whole(*request, payload);
    } else {
        request->result = copy_into(*request, payload);
        worker.finish_later(*request); // No send runs a receive's callback.
    }
    endpoint.session.traffic().count_outgoing(Protocol::eager, payload.size());
    endpoint.session.traffic().count_incoming(Protocol::eager, payload.size());
    return true;
}

[[gnu::noinline]] ucs_status_ptr_t send_to_self(Endpoint& endpoint, const void* data,
                                                std::size_t count, ucp_tag_t tag,
                                                const ucp_request_param_t& params) noexcept
{
    const Session& session = endpoint.session;
    std::size_t length = 0;
    const bool is_short = !has(params, needs_request) && !session.has_pending() &&
                          session.loopback()->is_drained() &&
                          is_plain(session.worker.devices, data, count, params, length) &&
                          length < session.eager_limit();
    return guarded([&] {
        return is_short && deliver_to_self(endpoint, tag, bytes_at(data, length))
                   ? nullptr
                   : send_anyhow(endpoint, data, count, tag, params);
    });
}

[[gnu::always_inline]] inline void account_for(Endpoint& endpoint, std::size_t length)
{
    if (const std::size_t charge = charge_for(Channel::tag, length)) {
        endpoint.session.credit.available -= charge;
    }
    endpoint.session.traffic().count_outgoing(Protocol::eager, length);
}

[[gnu::noinline]] ucs_status_ptr_t send_in_new_room(Endpoint& endpoint, const void* data,
                                                    std::size_t count, ucp_tag_t tag,
                                                    const ucp_request_param_t& params,
                                                    std::size_t length)
{
    if (endpoint.session.ring()->send_bulk(eager_tagged, bytes_of(tag), bytes_at(data, length),
                                           uct::Hint::more) != UCS_OK) {
        return send_later(endpoint, data, count, tag, params);
    }
    account_for(endpoint, length);
    return nullptr;
}

[[gnu::noinline]] ucs_status_ptr_t send_in_run(uct::RingLink& ring, const void* data,
                                               std::size_t length, ucp_tag_t tag)
{
    ring.send_in_run(eager_tagged, tag, bytes_at(data, length));
    return nullptr;
}

[[gnu::always_inline]] inline ucs_status_ptr_t send_in_ring(Endpoint& endpoint, const void* data,
                                                            std::size_t count, ucp_tag_t tag,
                                                            const ucp_request_param_t& params,
                                                            std::size_t length)
{
    uct::RingLink& ring = *endpoint.session.ring();
    if (length >= endpoint.session.eager_limit()) [[unlikely]] {
        return send_later(endpoint, data, count, tag, params);
    }
    if (ring.has_slot_for(sizeof tag + length)) [[likely]] {
        account_for(endpoint, length);
        ring.send_in_slot(eager_tagged, tag, bytes_at(data, length));
        return nullptr;
    }
    if (charge_for(Channel::tag, length) > endpoint.session.credit.available) [[unlikely]] {
        return send_later(endpoint, data, count, tag, params);
    }
    if (!ring.has_run_for(sizeof tag + length)) {
        return send_in_new_room(endpoint, data, count, tag, params, length);
    }
    account_for(endpoint, length);
    return send_in_run(ring, data, length, tag);
}

/// For memory whose type takes a call to tell.
[[gnu::noinline]] ucs_status_ptr_t look_and_send(Endpoint& endpoint, const void* data,
                                                 std::size_t count, ucp_tag_t tag,
                                                 const ucp_request_param_t& params)
{
    std::size_t length = 0;
    return is_plain(endpoint.worker().devices, data, count, params, length)
               ? send_in_ring(endpoint, data, count, tag, params, length)
               : send_later(endpoint, data, count, tag, params);
}

[[gnu::always_inline]] inline ucs_status_ptr_t send_tagged(Endpoint& endpoint, const void* data,
                                                           std::size_t count, ucp_tag_t tag,
                                                           const ucp_request_param_t& params)
{
    if (endpoint.session.ring() == nullptr || has(params, needs_request) ||
        endpoint.session.has_pending()) [[unlikely]] {
        return endpoint.session.loopback() != nullptr
                   ? send_to_self(endpoint, data, count, tag, params)
                   : send_anyhow(endpoint, data, count, tag, params);
    }
    std::size_t length = 0;
    return is_plain<true>(endpoint.worker().devices, data, count, params, length)
               ? send_in_ring(endpoint, data, count, tag, params, length)
               : look_and_send(endpoint, data, count, tag, params);
}

[[gnu::noinline]] ucs_status_ptr_t lock_and_send(Endpoint& endpoint, const void* data,
                                                 std::size_t count, ucp_tag_t tag,
                                                 const ucp_request_param_t& params)
{
    const Worker::Lock held(endpoint.worker());
    return send_tagged(endpoint, data, count, tag, params);
}

} // namespace
} // namespace weft::ucp

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void* buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    return endpoint.worker().is_shared() ? lock_and_send(endpoint, buffer, count, tag, *param)
                                         : send_tagged(endpoint, buffer, count, tag, *param);
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void* buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t* param)
{
    Endpoint& endpoint = Endpoint::from(ep);
    const Worker::Lock held(endpoint.worker());
    return send_by_request(endpoint, {tag, nullptr, 0, Channel::tag, Envelope::synchronous}, buffer,
                           count, *param);
}
