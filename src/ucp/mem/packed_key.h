// A key as the application passes it to a peer.
#pragma once

#include "uct/api/mover.h"

namespace weft::ucp {

ByteVector pack_key(const uct::Key& key);
/// Throws if the bytes are damaged.
uct::Key unpack_key(const void* bytes);

} // namespace weft::ucp
