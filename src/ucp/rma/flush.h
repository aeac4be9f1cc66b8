// Flush and fence.
//
// Both take their turn in the endpoint's queue, wait there for the mover, and then ask the target
// to confirm whatever went by the link. Its answers come in order, so the confirmation also follows
// the data of earlier gets. A fence stays at the head of the queue until then. Neither waits for
// a rendezvous, which may be matched much later or never.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

/// Begins a flush of the endpoint with a request that is not attached.
void submit_flush(Endpoint& endpoint, Request& request);

/// The target has answered.
void finish_flush(Request& request, Status refusal);

} // namespace weft::ucp
