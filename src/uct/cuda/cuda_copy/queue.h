// Lists of copies, done by the copy engines or by the gather kernel, whichever costs less.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::cuda {

/// Its destroy() deletes it.
DeviceQueue* open_queue(const GpuContext& context);

} // namespace weft::uct::cuda
