// What Level Zero's own tests need of its loader.
#pragma once

#include "gpu.h"

#include <level_zero/ze_api.h>

#define ZE(function) CALL_OF(::weft::test::ze_gpu(), function)

namespace weft::test {

/// As Placement::device counts: the GPUs, and then their sub-devices. There, -1 means none.
int device_number_of(uint64_t address);

} // namespace weft::test
