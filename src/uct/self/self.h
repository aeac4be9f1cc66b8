// Messages from a worker to itself.
#pragma once

#include "uct/api/transport.h"

namespace weft::uct::self {

extern const Component component;

} // namespace weft::uct::self
