// Immediate command lists, and their events.
#include "driver.h"

#include <sys/mman.h>

#include <set>

using weft::gpu_double::Context;

struct _ze_command_list_handle_t : weft::gpu_double::Stream {
    using Batch = std::vector<weft::gpu_double::Copy>;

    /// The copies since the last barrier that have yet to run. The newest goes first.
    std::shared_ptr<Batch> unordered = std::make_shared<Batch>();
};

struct _ze_event_pool_handle_t {
    Context* context = nullptr;
    std::uint32_t count = 0;
    std::set<std::uint32_t> taken;
};

struct _ze_event_handle_t {
    Context* context = nullptr;
    ze_event_pool_handle_t pool = nullptr;
    std::uint32_t index = 0;
    ze_command_list_handle_t signaller = nullptr; ///< Until it is signalled.
    bool is_signalled = false;
};

namespace weft::ze_double {
namespace {

using Lists = Table<_ze_command_list_handle_t>;
using Pools = Table<_ze_event_pool_handle_t>;
using Events = Table<_ze_event_handle_t>;

bool is_mapped(std::uint64_t address, std::size_t size)
{
    return msync(pointer_to(address - address % page), address % page + size, MS_ASYNC) == 0;
}

bool is_within_reach(const Context* context, const Range& range)
{
    return range.kind == Kind::host || range.kind == Kind::managed ||
           ((range.kind != Kind::imported || range.context == context) &&
            can_access_peer(context->device, range.physical->gpu));
}

/// Level Zero copies pageable memory too, and another GPU's only with peer access.
std::byte* resolve(const Context* context, std::uint64_t address, std::size_t size)
{
    const Range* range = space().find(address);
    const bool is_pageable = range == nullptr || range->kind == Kind::pinned;
    insist(is_pageable ? !is_in_window(address) && is_mapped(address, size)
                       : size <= range->end() - address && is_within_reach(context, *range),
           "a command list touched memory that is freed, or out of its GPU's reach",
           ZE_RESULT_ERROR_DEVICE_LOST);
    return is_pageable ? static_cast<std::byte*>(pointer_to(address))
                       : bytes_behind(address).data();
}

void run_newest(const Context* context, _ze_command_list_handle_t::Batch& batch)
{
    const Copy copy = batch.back();
    batch.pop_back();
    fault_if_wanted();
    std::memmove(resolve(context, copy.to, copy.length), resolve(context, copy.from, copy.length),
                 copy.length);
}

_ze_command_list_handle_t& usable(ze_command_list_handle_t list, std::uint32_t waits)
{
    insist(waits == 0, "a wait for events, which the double lacks");
    check_health(the<Lists>().at(list).context);
    return *list;
}

_ze_event_handle_t& idle(ze_event_handle_t event)
{
    insist(the<Events>().at(event).signaller == nullptr || event->context->fault != 0,
           "an event was reset, reused or destroyed while a command list was still to signal it");
    return *event;
}

ze_result_t zeCommandListCreateImmediate(ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_command_queue_desc_t* description,
                                         ze_command_list_handle_t* list)
{
    return call([&] {
        check_context(context);
        checked(description, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
        require(description->ordinal < group_count && description->index == 0);
        if (description->ordinal != copy_group ||
            description->mode != ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS)
            offend("a command list was made that blocks, or that waits behind kernels");
        *list = the<Lists>().add(context_of(device));
    });
}

ze_result_t zeCommandListDestroy(ze_command_list_handle_t list)
{
    return call([&] {
        if (!the<Lists>().at(list).queue.empty() && list->context->fault == 0)
            offend("a command list was destroyed while it had work");
        wait_for(*list);
        the<Lists>().remove(list);
    });
}

ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void* to, const void* from,
                                          size_t size, ze_event_handle_t signal,
                                          std::uint32_t waits, ze_event_handle_t* /*events*/)
{
    return call([&] {
        const Context* context = usable(list, waits).context;
        insist(signal == nullptr, "a copy that signals, which the double lacks");
        require(size > 0, ZE_RESULT_ERROR_INVALID_SIZE);
        resolve(context, address_of(to), size);
        resolve(context, address_of(from), size);
        list->unordered->push_back({address_of(to), address_of(from), size});
        enqueue(*list, [context, batch = list->unordered] { run_newest(context, *batch); });
    });
}

ze_result_t zeCommandListAppendBarrier(ze_command_list_handle_t list, ze_event_handle_t signal,
                                       std::uint32_t waits, ze_event_handle_t* /*events*/)
{
    return call([&] {
        usable(list, waits).unordered = std::make_shared<_ze_command_list_handle_t::Batch>();
        if (signal == nullptr)
            return;
        insist(!idle(signal).is_signalled && signal->context == list->context,
               "an event was used that had not been reset, or is another GPU's");
        signal->signaller = list;
        enqueue(*list, [signal] {
            signal->signaller = nullptr;
            signal->is_signalled = true;
        });
    });
}

ze_result_t zeEventPoolCreate(ze_context_handle_t context, const ze_event_pool_desc_t* description,
                              std::uint32_t count, ze_device_handle_t* devices,
                              ze_event_pool_handle_t* pool)
{
    return call([&] {
        check_context(context);
        insist(checked(description, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC).flags ==
                       ZE_EVENT_POOL_FLAG_HOST_VISIBLE &&
                   count == 1,
               "a pool of events that is not for the host and one GPU");
        *pool = the<Pools>().add(context_of(devices[0]));
        (*pool)->count = description->count;
    });
}

ze_result_t zeEventPoolDestroy(ze_event_pool_handle_t pool)
{
    return call([&] {
        insist(the<Pools>().at(pool).taken.empty(), "a pool was destroyed before its events");
        the<Pools>().remove(pool);
    });
}

ze_result_t zeEventCreate(ze_event_pool_handle_t pool, const ze_event_desc_t* description,
                          ze_event_handle_t* event)
{
    return call([&] {
        const std::uint32_t index = checked(description, ZE_STRUCTURE_TYPE_EVENT_DESC).index;
        insist(index < the<Pools>().at(pool).count && pool->taken.insert(index).second,
               "an event's index is outside its pool, or taken");
        if ((description->signal & ZE_EVENT_SCOPE_FLAG_HOST) == 0)
            offend("an event was made after which the host need not see a copy's bytes");
        *event = the<Events>().add(pool->context);
        (*event)->pool = pool;
        (*event)->index = index;
    });
}

ze_result_t zeEventDestroy(ze_event_handle_t event)
{
    return call([&] {
        idle(event).pool->taken.erase(event->index);
        the<Events>().remove(event);
    });
}

ze_result_t zeEventHostReset(ze_event_handle_t event)
{
    return call([&] { idle(event).is_signalled = false; });
}

ze_result_t zeEventQueryStatus(ze_event_handle_t event)
{
    bool is_signalled = false;
    const ze_result_t result = call([&] {
        check_health(the<Events>().at(event).context);
        is_signalled = event->is_signalled;
    });
    return result == ZE_RESULT_SUCCESS && !is_signalled ? ZE_RESULT_NOT_READY : result;
}

ze_result_t zeEventHostSynchronize(ze_event_handle_t event, std::uint64_t /*timeout*/)
{
    return call([&] {
        if (the<Events>().at(event).signaller != nullptr)
            wait_for(*event->signaller);
        check_health(event->context);
        insist(event->is_signalled, "a wait for an event that nothing will signal");
    });
}

} // namespace
} // namespace weft::ze_double

namespace own = weft::ze_double;

ze_result_t zeGetCommandListProcAddrTable(ze_api_version_t /*version*/,
                                          ze_command_list_dditable_t* pDdiTable)
{
    pDdiTable->pfnCreateImmediate = own::zeCommandListCreateImmediate;
    pDdiTable->pfnDestroy = own::zeCommandListDestroy;
    pDdiTable->pfnAppendMemoryCopy = own::zeCommandListAppendMemoryCopy;
    pDdiTable->pfnAppendBarrier = own::zeCommandListAppendBarrier;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetEventPoolProcAddrTable(ze_api_version_t /*version*/,
                                        ze_event_pool_dditable_t* pDdiTable)
{
    pDdiTable->pfnCreate = own::zeEventPoolCreate;
    pDdiTable->pfnDestroy = own::zeEventPoolDestroy;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetEventProcAddrTable(ze_api_version_t /*version*/, ze_event_dditable_t* pDdiTable)
{
    pDdiTable->pfnCreate = own::zeEventCreate;
    pDdiTable->pfnDestroy = own::zeEventDestroy;
    pDdiTable->pfnHostReset = own::zeEventHostReset;
    pDdiTable->pfnQueryStatus = own::zeEventQueryStatus;
    pDdiTable->pfnHostSynchronize = own::zeEventHostSynchronize;
    return ZE_RESULT_SUCCESS;
}
