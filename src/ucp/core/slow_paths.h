// UCX_ON_STAGING and UCX_ON_LOCAL_TCP. Only code that is already on the slow path calls these.
// Either may fail the endpoint.
#pragma once

#include "ucp/core/endpoint.h"

namespace weft::ucp {

/// For an endpoint that has just been connected.
void police_link(Endpoint& endpoint) noexcept;

/// For an operation that is about to be staged. `key` is as much as this side knows of it.
void police_staging(Endpoint& endpoint, const PlanKey& key) noexcept;

} // namespace weft::ucp
