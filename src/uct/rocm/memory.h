// ROCm's memory: allocating, sharing and exporting it.
#pragma once

#include "uct/gpu/kit/module.h"

namespace weft::uct::rocm {

/// On the thread's current GPU, unless the options name a context.
Allocation allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options);
void release(const Allocation& allocation);

SharedPart export_memory(const Allocation& allocation, int& descriptor);
Imported import_memory(const GpuContext& context, const SharedPart& part, int descriptor);
void close_import(const GpuContext& context, const Imported& imported);

/// Throws if the runtime is too old to export.
void require_dmabuf_support();
kit::DmaBuf export_dmabuf(const Allocation& allocation, Bytes range, bool is_vouched_for);

} // namespace weft::uct::rocm
