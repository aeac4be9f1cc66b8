// Shared memory between the processes of one host: rings for messages, and for one-sided access
// either a mapping of the peer's memory or the kernel's cross-process copy.
#pragma once

#include "uct/api/transport.h"

namespace weft::uct::shm {

extern const Component component;

} // namespace weft::uct::shm
