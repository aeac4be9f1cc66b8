// Many puts and gets between two devices, at a few dozen nanoseconds each.
//
// All that go into one submission share one internal request, which alone is tied to the endpoint.
// The application's requests only wait in its list, and one that is freed leaves at once.
#pragma once

#include "ucp/core/endpoint.h"
#include "ucp/mem/remote_key.h"

namespace weft::ucp {

/// Starts the copy of a request that is not attached, if nothing is in its way and an earlier
/// operation has found that this key goes from device to device. False if not.
bool try_batch(Request& request, Endpoint& endpoint, RemoteKey& key, std::uint64_t address,
               bool is_put);

} // namespace weft::ucp
