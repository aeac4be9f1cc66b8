// Sending a tagged, active or stream message.
#pragma once

#include "ucp/core/posting.h"
#include "uct/base/ring_link.h"

namespace weft::ucp {

/// Sends whatever the fast path below cannot.
ucs_status_ptr_t send_by_request(Endpoint& endpoint, const Request::Sending& envelope,
                                 const void* data, std::size_t count,
                                 const ucp_request_param_t& params) noexcept;

/// Whether an attached request is a send of which nothing has left.
bool is_unstarted_send(const Request& request);

/// A request for a message that the link is holding back.
ucs_status_ptr_t track_held(Endpoint& endpoint, const ucp_request_param_t& params) noexcept;

inline Bytes header_of(const Request::Sending& envelope)
{
    return bytes_at(envelope.header, envelope.header_length);
}

constexpr auto needs_request = UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;

/// A short message from plain memory needs no request.
[[gnu::always_inline]] inline ucs_status_ptr_t send(Endpoint& endpoint,
                                                    const Request::Sending& envelope,
                                                    const void* data, std::size_t count,
                                                    const ucp_request_param_t& params)
{
    std::size_t length = 0;
    const auto by_request = [&] { // With a copy, so that the envelope can stay in registers.
        return send_by_request(endpoint, Request::Sending(envelope), data, count, params);
    };
    if (!is_plain(endpoint.worker.devices, data, count, params, length) ||
        length >= endpoint.eager_limit || has(params, needs_request) ||
        envelope.choice > Request::Sending::eager || !endpoint.pending.empty() ||
        charge_for(envelope.channel, length) > endpoint.credit.available) [[unlikely]] {
        return by_request();
    }
    const std::size_t size = sizeof envelope.word + length + envelope.header_length;
    const uct::MessageId id = id_of(message_of(envelope.channel, Form::eager));
    Status status = UCS_ERR_NO_RESOURCE;
    if (endpoint.ring != nullptr && envelope.header_length == 0 &&
        length >= FarCopier::min_length) {
        const std::uint64_t word = envelope.word;
        status =
            endpoint.ring->send_bulk(id, bytes_of(word), bytes_at(data, length), uct::Hint::more);
    } else if (std::byte* room = endpoint.link->reserve(size)) {
        copy_bytes(copy_bytes(store(room, envelope.word), bytes_at(data, length)),
                   header_of(envelope));
        status = endpoint.link->commit(id, size, uct::Hint::more);
    }
    if (status == UCS_ERR_NO_RESOURCE) [[unlikely]] {
        return by_request();
    }
    endpoint.credit.available -= charge_for(envelope.channel, length);
    endpoint.traffic->count_outgoing(Protocol::eager, length);
    return status == UCS_OK ? nullptr : track_held(endpoint, params);
}

} // namespace weft::ucp
