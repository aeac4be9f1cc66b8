// Level Zero's three types of memory, and which of it may be exported.
//
// The driver gives a DMA-BUF descriptor even for memory that was allocated without asking for one.
// That descriptor need not hold the memory: an adapter registers it, reads it without an error, and
// delivers other bytes. No call tells how memory was allocated, so only the module's own is known.
#pragma once

#include "uct/gpu/kit/module.h"

namespace weft::uct::ze {

Allocation classify(std::uint64_t address, std::size_t length);

/// Throws, naming the GPU, if any cannot export.
void require_dmabuf_support();

Allocation allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options);
void release(const Allocation& allocation);

/// The descriptor holds the whole allocation.
kit::DmaBuf export_dmabuf(const Allocation& allocation, Bytes range, bool is_vouched_for);

} // namespace weft::uct::ze
