// How an endpoint ends: by a close here, a close at the peer, or a failure.
//
// Closing an endpoint that was made from an address gives up only the handle, since the peer's
// endpoint uses the same connection. The side that closes second, or that never held a handle,
// closes the link.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

/// Takes whatever step is due. It runs callbacks and may destroy the endpoint, so no transport may
/// be delivering.
void look_after(Endpoint& endpoint);

/// Closes the link, after sending the answers that it was holding back.
void hang_up(Endpoint& endpoint);

bool on_goodbye(Endpoint& endpoint, const Goodbye& goodbye);

} // namespace weft::ucp
