// Device memory that crosses between processes, by Level Zero's IPC handles.
//
// The specification calls a handle opaque, but on Linux it begins with a descriptor of the owner's,
// which means nothing in another process. So the descriptor is sent beside it, and the importer
// writes its own number in that place. Newer drivers add the owner's process ID, and fetch the
// descriptor themselves. Their handles must stay as they are.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::ze {

SharedPart export_memory(const Allocation& allocation, int& descriptor);

Imported import_memory(const GpuContext& context, const SharedPart& part, int descriptor);
void close_import(const GpuContext& context, const Imported& imported);

/// A command list reaches another GPU's memory only with peer access, even within a process.
void check_access(const GpuContext& context, Accessor accessor, Bytes range);

} // namespace weft::uct::ze
