// The sender's half of the pipeline for device memory.
//
// A payload is copied to pinned fragments a few at a time, ahead of the link, and so are those of
// the requests queued behind it. What is staged is only a cache: when fragments run short, those of
// a stalled endpoint are taken, and it stages them again. The receiver's half is Buffer::unpack.
#pragma once

#include "ucp/proto/loan.h"

namespace weft::ucp {

/// The next bytes of a device buffer, in host memory: all that are left, or a fragment's worth.
/// Empty if the step must wait, in which case the endpoint will be resumed.
Bytes staged_bytes(Request& request);

/// Moves past the first `length` of them. `are_referenced`: the link may still refer to them.
void consume_staged(Request& request, std::size_t length, bool are_referenced);

/// Lends all of them instead, and moves past them, if that is possible.
Lending lend_staged(Request& request);

void drop_staged(Request& request);

/// Starts a copy between the whole of a request's buffer and a peer's device memory.
/// False if there is no import, it does not hold that range, or the peer no longer allows the copy.
[[nodiscard]] bool copy_across(Request& request, const uct::gpu::PeerAccess& access,
                               std::uint64_t remote, std::size_t length);

} // namespace weft::ucp
