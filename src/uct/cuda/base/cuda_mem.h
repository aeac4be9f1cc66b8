// Device memory that the library allocates, in the most shareable form that the driver allows.
#pragma once

#include "uct/gpu/kit/module.h"

namespace weft::uct::cuda {

Allocation allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options);
void release(const Allocation& allocation);

/// Any device memory as a DMA-BUF, through which a network adapter can reach it.
kit::DmaBuf export_dmabuf(const Allocation& allocation, Bytes range, bool is_vouched_for);

} // namespace weft::uct::cuda
