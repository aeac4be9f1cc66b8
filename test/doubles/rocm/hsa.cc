// The HSA runtime beneath HIP, which OpenMP offload uses directly. Its agents are the processor
// and all of the node's GPUs, whatever HIP is allowed to see, and each has one pool of memory.
#include "doubles/rocm/runtime.h"

#include <hsa/hsa_ext_amd.h>

using namespace weft::rocm_double;

namespace {

/// The handle of an agent, and of its pool. The GPUs' follow.
constexpr std::uint64_t processor = 1;

/// The owner of each of HSA's own allocations, by its base.
using Owners = std::map<std::uint64_t, std::uint64_t>;

int gpu_of_agent(std::uint64_t agent)
{
    return static_cast<int>(agent - processor - 1);
}

std::uint64_t owner_of(const Range& range)
{
    if (is_from_hsa(pointer_to(range.base)))
        return the<Owners>().at(range.base);
    return range.physical ? processor + 1 + range.physical->gpu : processor;
}

std::uint64_t allocate_in(std::uint64_t pool, std::size_t size)
{
    if (pool == processor)
        return allocate_managed(nullptr, size);
    const int device = device_of_gpu(gpu_of_agent(pool));
    return device >= 0 ? allocate_plain(&device_context(device), size)
                       : place(Kind::plain, size, nullptr, nullptr);
}

hsa_status_t hsa_call(const std::function<void()>& body, Needs needs = Needs::start,
                      const char* name = __builtin_FUNCTION())
{
    return frame(body, needs, name) == 0 ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR;
}

} // namespace

bool weft::rocm_double::is_from_hsa(const void* pointer)
{
    const Range* range = space().find(address_of(pointer));
    return range != nullptr && the<Owners>().contains(range->base);
}

hsa_status_t hsa_init()
{
    return hsa_call(start, Needs::nothing);
}

hsa_status_t hsa_system_get_info(hsa_system_info_t /*attribute*/, void* value)
{
    return hsa_call([&] { store<std::uint16_t>(value, 1); });
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t, void*), void* data)
{
    hsa_status_t status = hsa_call([] {});
    for (std::uint64_t i = 0; i <= device_count && status == HSA_STATUS_SUCCESS; ++i)
        status = callback({processor + i}, data);
    return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value)
{
    return hsa_call([&] {
        switch (static_cast<int>(attribute)) {
        case HSA_AGENT_INFO_DEVICE:
            return store(value,
                         agent.handle == processor ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
        case HSA_AMD_AGENT_INFO_DOMAIN:
            return store<std::uint32_t>(value, 0xfffe);
        case HSA_AMD_AGENT_INFO_BDFID:
            return store<std::uint32_t>(value, gpu_of_agent(agent.handle) << 8);
        default:
            insist(false, "an agent's attribute that the double lacks");
        }
    });
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*callback)(hsa_amd_memory_pool_t, void*), void* data)
{
    return callback({agent.handle}, data);
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t memory_pool, size_t size,
                                          std::uint32_t /*flags*/, void** ptr)
{
    return hsa_call([&] {
        *ptr = pointer_to(allocate_in(memory_pool.handle, size));
        the<Owners>()[address_of(*ptr)] = memory_pool.handle;
    });
}

hsa_status_t hsa_amd_memory_pool_free(void* ptr)
{
    return hsa_call([&] {
        require(the<Owners>().erase(address_of(ptr)) == 1);
        free_allocation(address_of(ptr));
    });
}

hsa_status_t hsa_amd_pointer_info(const void* ptr, hsa_amd_pointer_info_t* info,
                                  void* (* /*alloc*/)(size_t),
                                  std::uint32_t* /*num_agents_accessible*/,
                                  hsa_agent_t** /*accessible*/)
{
    return hsa_call([&] {
        require(info->size > 0);
        hsa_amd_pointer_info_t found{};
        found.size = std::min<std::uint32_t>(info->size, sizeof(found));
        if (const Range* range = space().find(address_of(ptr));
            range && range->kind != Kind::mapped) {
            found.type = range->kind == Kind::pinned ? HSA_EXT_POINTER_TYPE_LOCKED
                                                     : HSA_EXT_POINTER_TYPE_HSA;
            found.agentBaseAddress = found.hostBaseAddress = pointer_to(range->base);
            found.sizeInBytes = range->size;
            found.agentOwner = {owner_of(*range)};
        }
        std::memcpy(info, &found, found.size);
    });
}
