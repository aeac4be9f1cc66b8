// TCP over IPv4 and IPv6, with one socket for each link.
#pragma once

#include "uct/api/transport.h"

namespace weft::uct::tcp {

extern const Component component;

} // namespace weft::uct::tcp
