// Device memory that crosses between processes: plain allocations by CUDA's legacy IPC handles, and
// each VMM mapping or memory pool by a fabric handle or a descriptor.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::cuda {

SharedPart export_memory(const Allocation& allocation, int& descriptor);

Imported import_memory(const GpuContext& context, const SharedPart& part, int descriptor);
/// Only VMM memory has several parts.
Imported join_imports(const GpuContext& context, std::span<const Bytes> imports);
void close_import(const GpuContext& context, const Imported& imported);

/// Whether the address is in an import whose memory lies on another GPU than that of the context
/// into which it was imported. While there is no such import it costs one load.
bool is_imported_from_other_gpu(std::uint64_t address);

} // namespace weft::uct::cuda
