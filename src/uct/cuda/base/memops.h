// Keeps transfers behind the application's cudaMemcpy and cudaMemset, which may return early.
//
// SYNC_MEMOPS makes them finish first. Seen on an H100 with driver 580:
//
// - As an attribute of a plain allocation, setting it waits only for that allocation's copies.
// - VMM memory refuses the attribute, and pool memory ignores it for copies within the device.
// - As a flag of the context it covers all memory. But setting it waits for every kernel, holds up
//   other threads meanwhile, and invalidates any capture in that context, whatever its mode.
//
// So pool and VMM memory gets the flag only when it is registered, or the context is idle. Until
// then a transfer follows what is in the default streams, which is where such a copy would be.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::cuda {

/// Reading a context's flags waits behind another thread's cudaFree. If that `may_deadlock`, a flag
/// that has been seen is trusted.
void synchronize_memops(const Allocation& allocation, Exposure exposure, bool may_deadlock);

} // namespace weft::uct::cuda
