// The node's GPUs, which of them this process sees, and which can reach each other's memory.
//
// A "GPU" is numbered as the node numbers it, and a "device" is this process's ordinal for one.
#pragma once

#include "doubles/gpu/frame.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>
#include <vector>

namespace weft::gpu_double {

struct Visible {
    /// As in NVIDIA's driver, the list ends at the first entry that names no GPU.
    Visible()
    {
        const char* given = std::getenv(vendor.visibility);
        std::istringstream list(given != nullptr ? given : "0,1,2,3,4,5,6,7");
        for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < device_count; list.ignore())
            gpus.push_back(gpu);
        if (!vendor.can_reorder)
            std::sort(gpus.begin(), gpus.end());
    }

    std::vector<int> gpus;
};

/// The vendor's variable is read at the first call, which start() makes.
inline int visible_devices()
{
    return static_cast<int>(the<Visible>().gpus.size());
}

inline int gpu_of(int device)
{
    return the<Visible>().gpus.at(device);
}

/// -1 if this process does not see it.
inline int device_of_gpu(int gpu)
{
    const std::vector<int>& gpus = the<Visible>().gpus;
    const auto found = std::find(gpus.begin(), gpus.end(), gpu);
    return found == gpus.end() ? -1 : static_cast<int>(found - gpus.begin());
}

inline bool can_access_peer(int device, int gpu)
{
    const int group = has_trait("no_peer_access") ? 1 : has_trait("two_islands") ? 4 : device_count;
    return gpu_of(device) / group == gpu / group;
}

/// For a driver that has one context on each device.
inline Context& device_context(int device)
{
    return the<std::map<int, Context>>().try_emplace(device, Context{true, device}).first->second;
}

} // namespace weft::gpu_double
