// Device memory as a DMA-BUF, through which a network adapter can reach it.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::cuda {

/// Returns the descriptor, in which the range begins at `offset`.
int export_dmabuf(const Allocation& allocation, std::uint64_t address, std::size_t length,
                  std::uint64_t& offset);

} // namespace weft::uct::cuda
