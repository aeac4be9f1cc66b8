// A byte stream through librdmacm, for handshakes between hosts that no socket may join.
#pragma once

#include "uct/api/transport.h"

namespace weft::uct::ib {

/// Throws the reason if librdmacm cannot be used.
std::unique_ptr<Bootstrap> open_rdmacm(Service& service);

} // namespace weft::uct::ib
