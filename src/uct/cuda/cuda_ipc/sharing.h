// Device memory that crosses between processes: plain allocations by CUDA's legacy IPC handles, and
// VMM ranges by a fabric handle or a descriptor for each mapping.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::cuda {

/// Returns how many parts it has filled.
std::size_t export_memory(const Allocation& allocation, std::span<SharedPart> parts,
                          std::span<int> descriptors);

Imported import_memory(const GpuContext& context, std::span<const SharedPart> parts,
                       std::span<const int> descriptors);
void close_import(const GpuContext& context, const Imported& imported);

} // namespace weft::uct::cuda
