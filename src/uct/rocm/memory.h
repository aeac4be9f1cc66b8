// ROCm's memory: allocating, sharing and exporting it.
#pragma once

#include "uct/rocm/runtime.h"

namespace weft::uct::rocm {

/// On the thread's current GPU.
Allocation allocate(ucs_memory_type_t type, std::size_t length);
void release(const Allocation& allocation);

SharedPart export_memory(const Allocation& allocation);
Imported import_memory(const GpuContext& context, std::span<const SharedPart> parts);
void close_import(const GpuContext& context, const Imported& imported);

/// Throws if the runtime is too old to export.
void require_dmabuf_support();
/// Returns the descriptor, in which the range begins at `offset`.
int export_dmabuf(const Allocation& allocation, std::uint64_t address, std::size_t length,
                  std::uint64_t& offset);

} // namespace weft::uct::rocm
