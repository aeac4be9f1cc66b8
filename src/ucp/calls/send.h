// What the calls that send a tagged, active or stream message share.
#pragma once

#include "ucp/core/worker.h"
#include "ucp/proto/eager_send.h"

namespace weft::ucp {

/// Sends whatever try_send_short cannot.
ucs_status_ptr_t send_by_request(Endpoint& endpoint, const Envelope& envelope, const void* data,
                                 std::size_t count, const ucp_request_param_t& params) noexcept;

/// A request for a message that the link is holding back.
ucs_status_ptr_t track_held(Endpoint& endpoint, const ucp_request_param_t& params) noexcept;

[[gnu::always_inline]] inline ucs_status_ptr_t send(Endpoint& endpoint, const Envelope& envelope,
                                                    const void* data, std::size_t count,
                                                    const ucp_request_param_t& params)
{
    const Status status = try_send_short(endpoint.session, envelope, data, count, params);
    if (status == UCS_ERR_NO_RESOURCE) [[unlikely]] {
        // With a copy, so that the envelope can stay in registers.
        return send_by_request(endpoint, Envelope(envelope), data, count, params);
    }
    return status == UCS_OK ? nullptr : track_held(endpoint, params);
}

} // namespace weft::ucp
