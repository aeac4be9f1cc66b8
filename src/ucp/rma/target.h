// One-sided operations that the target's worker does for the initiator. Each access is checked
// against the target's own record of the region, which stays registered while it lasts.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

bool on_put(Endpoint& endpoint, const PutHeader& header, Bytes payload);
MutableBytes place_put(Endpoint& endpoint, const uct::Bulk& bulk);
bool on_put_landed(Endpoint& endpoint, const uct::Bulk& bulk, std::size_t length);

bool on_get(Endpoint& endpoint, const GetRequest& get);
bool on_atomic(Endpoint& endpoint, const AtomicRequest& atomic);
bool on_flush(Endpoint& endpoint, const FlushRequest& flush);

} // namespace weft::ucp
