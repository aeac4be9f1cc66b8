// The node's GPUs, which of them this process sees, and which can reach each other's memory.
//
// A "GPU" is numbered as the node numbers it, and a "device" is this process's ordinal for one.
#pragma once

#include "doubles/gpu/frame.h"

namespace weft::gpu_double {

/// The vendor's variable is read at the first call, which start() makes.
int visible_devices();
int gpu_of(int device);
/// -1 if this process does not see it.
int device_of_gpu(int gpu);

bool can_access_peer(int device, int gpu);

/// For a driver that has one context on each device.
Context& device_context(int device);

} // namespace weft::gpu_double
