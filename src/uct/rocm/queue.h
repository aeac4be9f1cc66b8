// Copies on a private HIP stream.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::rocm {

DeviceQueue* open_queue(const GpuContext& context);

} // namespace weft::uct::rocm
