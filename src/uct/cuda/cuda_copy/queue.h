// Lists of copies, each given to whatever can do it soonest: the SMs, the copy engines or a gate.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::cuda {

/// Its destroy() deletes it.
DeviceQueue* open_queue(const GpuContext& context);

} // namespace weft::uct::cuda
