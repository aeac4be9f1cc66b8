// Short messages that the library sends on its own account.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

/// Sends `bytes` if the link has room now.
[[nodiscard]] bool try_send(Endpoint& endpoint, Message message, Bytes bytes,
                            uct::Hint hint = uct::Hint::more);

/// Sends now, or queues a copy. Does nothing once the endpoint has failed.
void reply(Endpoint& endpoint, Message message, Bytes bytes);

/// The same, ahead of all that is queued, which may be waiting for the peer to get this.
void reply_first(Endpoint& endpoint, Message message, Bytes bytes);

template <Record T>
void reply(Endpoint& endpoint, Message message, const T& record)
{
    static_assert(sizeof record <= sizeof Request::Replying::bytes);
    reply(endpoint, message, bytes_of(record));
}

inline Finished finished(std::uint64_t request, Status status, Protocol protocol = Protocol::none,
                         bool is_across = false)
{
    return {request, status, static_cast<std::uint16_t>(protocol), is_across};
}

/// An attached request for the queue of replies, which a close does not wait for.
Request& make_incidental(Endpoint& endpoint);

} // namespace weft::ucp
