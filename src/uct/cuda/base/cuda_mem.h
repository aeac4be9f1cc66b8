// Device memory that the library allocates, in the most shareable form that the driver allows.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::cuda {

Allocation allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options);
void release(const Allocation& allocation);

} // namespace weft::uct::cuda
