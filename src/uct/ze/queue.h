// Copies on an immediate command list.
#pragma once

#include "uct/api/device.h"

namespace weft::uct::ze {

DeviceQueue* open_queue(const GpuContext& context);

} // namespace weft::uct::ze
