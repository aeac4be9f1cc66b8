// What the parts of the stand-in Level Zero driver share. Its calls have the API's names, in a
// namespace, and reach the loader through tables.
#pragma once

#include "doubles/gpu/allocations.h"
#include "doubles/gpu/streams.h"

#include <level_zero/ze_ddi.h>

/// A sub-device shares its root's memory, and its faults.
struct _ze_device_handle_t {
    weft::gpu_double::Context* context;
    ze_device_type_t type;
    bool is_root;
};

struct _ze_context_handle_t {
    weft::gpu_double::Context* context; ///< Unused: a Level Zero context spans the devices.
};

namespace weft::ze_double {

using namespace gpu_double;

inline ze_result_t call(const std::function<void()>& body, Needs needs = Needs::start,
                        const char* name = __builtin_FUNCTION())
{
    return static_cast<ze_result_t>(frame(body, needs, name));
}

/// The validation layer checks none of these three.
void check_context(ze_context_handle_t context);
/// It must be a GPU.
Context* context_of(ze_device_handle_t device);
template <class Structure>
const Structure& checked(const Structure* structure, ze_structure_type_t type)
{
    insist(structure != nullptr && structure->stype == type, "a structure with the wrong stype",
           ZE_RESULT_ERROR_INVALID_ARGUMENT);
    return *structure;
}

/// The groups of engines that each GPU has.
enum Group : std::uint32_t { compute_group, copy_group, group_count };

/// Lets the calls that describe allocations describe a virtual mapping or an import.
void note_mapping(std::uint64_t base, ze_context_handle_t context, ze_device_handle_t device);

/// Unlike an export's, it holds the memory however that was allocated.
int descriptor_for_ipc(const Range& range);

ze_result_t zeMemGetIpcHandle(ze_context_handle_t context, const void* base,
                              ze_ipc_mem_handle_t* made);
ze_result_t zeMemOpenIpcHandle(ze_context_handle_t context, ze_device_handle_t device,
                               ze_ipc_mem_handle_t given, ze_ipc_memory_flags_t flags, void** base);
ze_result_t zeMemCloseIpcHandle(ze_context_handle_t context, const void* base);

ze_result_t zexDriverImportExternalPointer(ze_driver_handle_t driver, void* start, size_t size);
ze_result_t zexDriverReleaseImportedPointer(ze_driver_handle_t driver, void* start);

} // namespace weft::ze_double
