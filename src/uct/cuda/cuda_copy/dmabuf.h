// Device memory as a DMA-BUF, through which a network adapter can reach it.
#pragma once

#include "uct/gpu/kit/module.h"

namespace weft::uct::cuda {

kit::DmaBuf export_dmabuf(const Allocation& allocation, Bytes range, bool is_vouched_for);

} // namespace weft::uct::cuda
