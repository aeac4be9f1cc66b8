// Copies on an immediate command list.
#pragma once

#include "uct/ze/machine.h"

namespace weft::uct::ze {

DeviceQueue* open_queue(const Gpu& gpu);

} // namespace weft::uct::ze
