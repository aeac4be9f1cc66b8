#include "ze_gpu.h"

#include <dlfcn.h>

#include <map>

namespace weft::test {
namespace {

void must(ze_result_t result, Caller caller = Caller())
{
    if (result != ZE_RESULT_SUCCESS)
        give_up("Level Zero result " + std::to_string(result), caller);
}

template <class Structure>
Structure blank(ze_structure_type_t type)
{
    Structure structure{};
    structure.stype = type;
    return structure;
}

template <class Item, class Call, class... Parents>
std::vector<Item> list_of(Call call, Parents... parents)
{
    uint32_t count = 0;
    must(call(parents..., &count, nullptr));
    std::vector<Item> items(count);
    must(call(parents..., &count, items.data()));
    return items;
}

/// The application's own context, and its GPUs followed by their sub-devices.
struct Application {
    Application()
    {
        must(ZE(zeInit)(ZE_INIT_FLAG_GPU_ONLY));
        ze_driver_handle_t driver = list_of<ze_driver_handle_t>(ZE(zeDriverGet)).at(0);
        devices = list_of<ze_device_handle_t>(ZE(zeDeviceGet), driver);
        std::erase_if(devices, [](ze_device_handle_t device) {
            auto properties = blank<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
            must(ZE(zeDeviceGetProperties)(device, &properties));
            return properties.type != ZE_DEVICE_TYPE_GPU;
        });
        roots = static_cast<int>(devices.size());
        for (ze_device_handle_t root : std::vector(devices))
            for (auto* part : list_of<ze_device_handle_t>(ZE(zeDeviceGetSubDevices), root))
                devices.push_back(part);
        const auto description = blank<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        must(ZE(zeContextCreate)(driver, &description, &context));
    }

    ze_device_handle_t device_of(uint64_t address) const
    {
        auto properties = blank<ze_memory_allocation_properties_t>(
            ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
        ze_device_handle_t device = nullptr;
        must(ZE(zeMemGetAllocProperties)(context, at_address(address), &properties, &device));
        return device != nullptr ? device : devices.at(0);
    }

    ze_context_handle_t context = nullptr;
    std::vector<ze_device_handle_t> devices;
    int roots = 0;
};

const Application& application()
{
    static const Application& only = *new Application;
    return only;
}

/// Copies on one device, one at a time.
struct Courier {
    explicit Courier(ze_device_handle_t device)
    {
        auto queue = blank<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
        queue.ordinal = ze_gpu().is_double() ? 1 : 0; // It objects to any but its copy engine.
        queue.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
        must(ZE(zeCommandListCreateImmediate)(application().context, device, &queue, &list));
        auto events = blank<ze_event_pool_desc_t>(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
        events.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
        events.count = 1;
        ze_event_pool_handle_t pool = nullptr;
        must(ZE(zeEventPoolCreate)(application().context, &events, 1, &device, &pool));
        auto event = blank<ze_event_desc_t>(ZE_STRUCTURE_TYPE_EVENT_DESC);
        event.signal = ZE_EVENT_SCOPE_FLAG_HOST;
        must(ZE(zeEventCreate)(pool, &event, &done));
    }

    void copy(uint64_t to, uint64_t from, size_t size) const
    {
        must(ZE(zeCommandListAppendMemoryCopy)(list, at_address(to), at_address(from), size,
                                               nullptr, 0, nullptr));
        must(ZE(zeCommandListAppendBarrier)(list, done, 0, nullptr));
        must(ZE(zeEventHostSynchronize)(done, UINT64_MAX));
        must(ZE(zeEventHostReset)(done));
    }

    ze_command_list_handle_t list = nullptr;
    ze_event_handle_t done = nullptr;
};

/// Two mappings, of which the second is on the first GPU.
Block allocate_mappings(Source source, size_t size, uint64_t hint)
{
    ze_context_handle_t context = application().context;
    void* base = nullptr;
    // The validation layer wants a hint, and one that is taken leaves the choice to the driver.
    hint = hint != 0 ? hint : address_of(&base) / granule * granule;
    must(ZE(zeVirtualMemReserve)(context, at_address(hint), size, &base));
    const std::array<void*, 2> halves{base, static_cast<char*>(base) + size / 2};
    std::array<ze_physical_mem_handle_t, 2> memories{};
    for (size_t i = 0; i < halves.size(); ++i) {
        auto description = blank<ze_physical_mem_desc_t>(ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);
        description.size = size / 2;
        ze_device_handle_t device =
            application().devices.at(source == Source::spread_vmm && i == 0 ? 1 : 0);
        must(ZE(zePhysicalMemCreate)(context, device, &description, &memories[i]));
        must(ZE(zeVirtualMemMap)(context, halves[i], size / 2, memories[i], 0,
                                 ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE));
    }
    return {address_of(base), [=] {
                for (size_t i = 0; i < halves.size(); ++i) {
                    EXPECT_EQ(ZE(zeVirtualMemUnmap)(context, halves[i], size / 2),
                              ZE_RESULT_SUCCESS);
                    EXPECT_EQ(ZE(zePhysicalMemDestroy)(context, memories[i]), ZE_RESULT_SUCCESS);
                }
                EXPECT_EQ(ZE(zeVirtualMemFree)(context, base, size), ZE_RESULT_SUCCESS);
            }};
}

Facts ze_facts()
{
    return {.name = "ze",
            .suites = "Ze",
            .libraries = {"libze_loader.so.1"},
            .types = {UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_ZE_DEVICE, UCS_MEMORY_TYPE_ZE_MANAGED,
                      UCS_MEMORY_TYPE_ZE_HOST},
            .sources = {Source::plain, Source::exportable},
            .ipc = Transport{"ze_ipc", "ze_ipc", "ze_ipc"},
            .allocation_unit = 4 * kib,
            .copying = {"zeCommandListAppendMemoryCopy"},
            .submitting = {"zeCommandListAppendBarrier"},
            .preparing = {"zeCommandListCreateImmediate", "zeEventPoolCreate", "zeEventCreate"},
            .sharing = {"zeMemGetIpcHandle", "zeMemOpenIpcHandle"},
            .closing = "zeMemCloseIpcHandle",
            .visibility = "ZE_AFFINITY_MASK",
            .starting = "zeInit",
            .failure = ZE_RESULT_ERROR_UNKNOWN,
            .no_device = ZE_RESULT_ERROR_UNINITIALIZED};
}

class Ze final : public Gpu {
public:
    Ze() : Gpu(ze_facts()) {}

    bool is_running() override
    {
        uint32_t count = 0;
        return ZE(zeDriverGet)(&count, nullptr) == ZE_RESULT_SUCCESS;
    }

    int count() override { return application().roots; }
    uint64_t thread_state() override { return 0; }
    std::shared_ptr<void> select(int /*device*/) override { return nullptr; }
    size_t free_memory() override { return CONTROL(gpu_double_free_memory)(); }

    Block allocate(Role role, Source source, size_t size, const Placement& placement) override
    {
        if (source == Source::split_vmm || source == Source::spread_vmm)
            return allocate_mappings(source, size, placement.address);
        auto exportable =
            blank<ze_external_memory_export_desc_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);
        exportable.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
        auto host = blank<ze_host_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        auto kind = blank<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
        host.pNext = kind.pNext = source == Source::exportable ? &exportable : nullptr;
        ze_context_handle_t context = application().context;
        ze_device_handle_t device =
            placement.device < 0 ? nullptr : application().devices.at(placement.device);
        void* base = nullptr;
        must(role == Role::pinned ? ZE(zeMemAllocHost)(context, &host, size, 0, &base)
             : role == Role::device
                 ? ZE(zeMemAllocDevice)(context, &kind, size, 0, device, &base)
                 : ZE(zeMemAllocShared)(context, &kind, &host, size, 0, device, &base));
        return {address_of(base),
                [=] { EXPECT_EQ(ZE(zeMemFree)(context, base), ZE_RESULT_SUCCESS); }};
    }

private:
    std::string start() override
    {
        return ZE(zeInit)(ZE_INIT_FLAG_GPU_ONLY) == ZE_RESULT_SUCCESS
                   ? ""
                   : "Level Zero's loader found no driver with a GPU";
    }

    void copy(uint64_t to, uint64_t from, size_t size) override
    {
        ze_device_handle_t device = application().device_of(to == pages.address() ? from : to);
        couriers_.try_emplace(device, device).first->second.copy(to, from, size);
    }

    /// The stand-in is behind the loader.
    void* controls() override
    {
        const char* path = getenv("ZE_ENABLE_ALT_DRIVERS");
        static void* const driver = path != nullptr ? dlopen(path, RTLD_NOW) : nullptr;
        return driver;
    }

    std::map<ze_device_handle_t, Courier> couriers_;
};

} // namespace

Gpu& ze_gpu()
{
    static Gpu& only = *new Ze;
    return only;
}

int device_number_of(uint64_t address)
{
    const auto& all = application().devices;
    return std::find(all.begin(), all.end(), application().device_of(address)) - all.begin();
}

} // namespace weft::test
