// InfiniBand and RoCE, through reliable connections. docs/rdma.md describes the whole.
#pragma once

#include "uct/api/transport.h"

namespace weft::uct::ib {

extern const Component component;

} // namespace weft::uct::ib
