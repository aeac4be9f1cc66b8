// The Level Zero loader, bound at run time so that the module loads on a machine without one.
#pragma once

#include "uct/gpu/kit/edge.h"

#include <level_zero/ze_api.h>

#include <string_view>
#include <vector>

namespace weft::uct::ze {

// Level Zero 1.0 has them all.
#define WEFT_ZE_CALLS(X)                                                                           \
    X(zeCommandListAppendBarrier)                                                                  \
    X(zeCommandListAppendMemoryCopy)                                                               \
    X(zeCommandListCreateImmediate)                                                                \
    X(zeCommandListDestroy)                                                                        \
    X(zeContextCreate)                                                                             \
    X(zeContextDestroy)                                                                            \
    X(zeDeviceCanAccessPeer)                                                                       \
    X(zeDeviceGet)                                                                                 \
    X(zeDeviceGetCommandQueueGroupProperties)                                                      \
    X(zeDeviceGetExternalMemoryProperties)                                                         \
    X(zeDeviceGetMemoryProperties)                                                                 \
    X(zeDeviceGetProperties)                                                                       \
    X(zeDeviceGetSubDevices)                                                                       \
    X(zeDriverGet)                                                                                 \
    X(zeDriverGetExtensionFunctionAddress)                                                         \
    X(zeEventCreate)                                                                               \
    X(zeEventDestroy)                                                                              \
    X(zeEventHostReset)                                                                            \
    X(zeEventHostSynchronize)                                                                      \
    X(zeEventPoolCreate)                                                                           \
    X(zeEventPoolDestroy)                                                                          \
    X(zeEventQueryStatus)                                                                          \
    X(zeInit)                                                                                      \
    X(zeMemAllocDevice)                                                                            \
    X(zeMemAllocHost)                                                                              \
    X(zeMemAllocShared)                                                                            \
    X(zeMemCloseIpcHandle)                                                                         \
    X(zeMemFree)                                                                                   \
    X(zeMemGetAddressRange)                                                                        \
    X(zeMemGetAllocProperties)                                                                     \
    X(zeMemGetIpcHandle)                                                                           \
    X(zeMemOpenIpcHandle)                                                                          \
    X(zeVirtualMemGetAccessAttribute)

struct Loader {
    WEFT_ZE_CALLS(WEFT_DECLARE_CALL)
};

extern Loader loader;

/// Fills `loader`, once, before anything else here is used. It starts no driver.
void bind_loader();

/// "cannot ACTION: cause; remedy".
Error driver_error(ze_result_t result, std::string_view action);

inline void check(ze_result_t result, std::string_view action)
{
    if (result != ZE_RESULT_SUCCESS) [[unlikely]] {
        throw driver_error(result, action);
    }
}

/// A structure with its type set and all else zero, as every call wants them.
template <class Structure>
Structure blank(ze_structure_type_t type)
{
    Structure structure{};
    structure.stype = type;
    return structure;
}

/// Makes a call that first gives a count, and then that many items.
template <class Item, class Call, class... Parents>
std::vector<Item> list_of(const Item& empty, std::string_view action, Call call, Parents... parents)
{
    std::uint32_t count = 0;
    check(call(parents..., &count, nullptr), action);
    std::vector<Item> items(count, empty);
    if (count != 0) {
        check(call(parents..., &count, items.data()), action);
    }
    items.resize(count);
    return items;
}

/// Destroys a handle with one of the loader's functions. That fails only on a lost device.
template <auto Function>
struct DestroyWith {
    void operator()(auto handle) const { (loader.*Function)(handle); }
};

} // namespace weft::uct::ze
