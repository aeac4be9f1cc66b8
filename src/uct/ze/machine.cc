#include "uct/ze/machine.h"

#include "ucs/base/text.h"

#include <algorithm>
#include <atomic>

namespace weft::uct::ze {
namespace {

/// An engine that only copies does not wait behind the application's kernels.
std::uint32_t find_copy_group(ze_device_handle_t handle)
{
    const auto groups =
        list_of(blank<ze_command_queue_group_properties_t>(
                    ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES),
                "list a GPU's engines", loader.zeDeviceGetCommandQueueGroupProperties, handle);
    const auto merit = [](const ze_command_queue_group_properties_t& group) {
        const bool computes = (group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) != 0;
        return std::pair((group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) != 0, !computes);
    };
    return std::ranges::max_element(groups, {}, merit) - groups.begin();
}

bool exports_dmabuf(ze_device_handle_t handle)
{
    auto properties = blank<ze_device_external_memory_properties_t>(
        ZE_STRUCTURE_TYPE_DEVICE_EXTERNAL_MEMORY_PROPERTIES);
    return loader.zeDeviceGetExternalMemoryProperties(handle, &properties) == ZE_RESULT_SUCCESS &&
           (properties.memoryAllocationExportTypes & ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF) != 0;
}

template <class Function>
void find_extension(ze_driver_handle_t driver, const char* name, Function& function)
{
    void* found = nullptr;
    if (loader.zeDriverGetExtensionFunctionAddress(driver, name, &found) == ZE_RESULT_SUCCESS) {
        function = reinterpret_cast<Function>(found);
    }
}

Machine survey()
{
    Machine machine;
    std::list<Platform>& platforms = machine.platforms;
    for (ze_driver_handle_t driver :
         list_of(ze_driver_handle_t{}, "list Level Zero's drivers", loader.zeDriverGet)) {
        // A broken driver must not keep the others from being used.
        if (const Result result = kit::guarded([&] { platforms.emplace_back(driver); });
            result.status != UCS_OK) {
            machine.failure = format("%s; so that driver's memory cannot be used", result.reason);
            kit::log(UCS_LOG_LEVEL_WARN, machine.failure.c_str());
        }
    }
    platforms.remove_if([](const Platform& platform) { return platform.gpus.empty(); });
    return machine;
}

bool has_started()
{
    std::uint32_t count = 0;
    return loader.zeDriverGet(&count, nullptr) == ZE_RESULT_SUCCESS && count != 0;
}

} // namespace

Platform::Platform(ze_driver_handle_t driver) : driver_(driver)
{
    for (ze_device_handle_t handle :
         list_of(ze_device_handle_t{}, "list Level Zero's devices", loader.zeDeviceGet, driver)) {
        add_with_parts(handle, true);
    }
    if (gpus.empty()) {
        return;
    }
    const auto description = blank<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    ze_context_handle_t context = nullptr;
    check(loader.zeContextCreate(driver, &description, &context), "create a Level Zero context");
    context_.reset(context);
    find_extension(driver, "zexDriverImportExternalPointer", import_pointer_);
    find_extension(driver, "zexDriverReleaseImportedPointer", release_pointer_);
}

void Platform::add_with_parts(ze_device_handle_t handle, bool is_root)
{
    auto properties = blank<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    check(loader.zeDeviceGetProperties(handle, &properties), "describe a Level Zero device");
    if (properties.type != ZE_DEVICE_TYPE_GPU) {
        return;
    }
    gpus.push_back({*this, handle, properties.name, std::to_array(properties.uuid.id), is_root,
                    find_copy_group(handle), exports_dmabuf(handle)});
    for (ze_device_handle_t part : list_of(ze_device_handle_t{}, "list a GPU's sub-devices",
                                           loader.zeDeviceGetSubDevices, handle)) {
        add_with_parts(part, false);
    }
}

Gpu& Platform::gpu_of(ze_device_handle_t handle)
{
    for (Gpu& gpu : gpus) {
        if (gpu.handle == handle || handle == nullptr) {
            return gpu;
        }
    }
    throw Error(UCS_ERR_UNSUPPORTED,
                "cannot use a Level Zero buffer: its device is not among the GPUs that the driver "
                "lists; check ZE_FLAT_DEVICE_HIERARCHY");
}

bool Platform::pin(const GpuContext& context, MutableBytes pages)
{
    const Platform& self = Gpu::at(context).platform;
    if (self.import_pointer_ == nullptr || self.release_pointer_ == nullptr) {
        return false;
    }
    check(self.import_pointer_(self.driver_, pages.data(), pages.size()), "pin host memory");
    return true;
}

void Platform::unpin(const GpuContext& context, MutableBytes pages)
{
    const Platform& self = Gpu::at(context).platform;
    check(self.release_pointer_(self.driver_, pages.data()), "unpin host memory");
}

void Platform::pin_host(const GpuContext& context, MutableBytes pages)
{
    const Result result =
        kit::guarded([&] { Gpu::at(context).platform.pins_.add(context, pages); });
    if (result.status != UCS_OK) {
        kit::log(UCS_LOG_LEVEL_DIAG, format("%s; copies will be slower", result.reason).c_str());
    }
}

void Platform::unpin_host(const GpuContext& context, MutableBytes pages)
{
    Gpu::at(context).platform.pins_.remove(context, pages);
}

Machine* running_machine()
{
    static std::atomic<Machine*> known;
    Machine* machine = known.load(std::memory_order_acquire);
    if (machine == nullptr && has_started()) {
        static auto* const surveyed = new Machine(survey());
        known.store(machine = surveyed, std::memory_order_release);
    }
    return machine;
}

std::vector<Gpu*> root_gpus()
{
    constexpr const char* action = "start Level Zero";
    check(loader.zeInit(ZE_INIT_FLAG_GPU_ONLY), action);
    Machine* machine = running_machine();
    if (machine == nullptr || machine->platforms.empty()) {
        throw driver_error(ZE_RESULT_ERROR_UNINITIALIZED, action);
    }
    std::vector<Gpu*> roots;
    for (Platform& platform : machine->platforms) {
        for (Gpu& gpu : platform.gpus) {
            if (gpu.is_root) {
                roots.push_back(&gpu);
            }
        }
    }
    return roots;
}

std::string uuid_text(const GpuContext& context)
{
    std::string text;
    for (const std::uint8_t byte : Gpu::at(context).uuid) {
        text += format("%02x", byte);
    }
    return text;
}

std::string describe_gpu(int ordinal)
{
    const Gpu& gpu = *root_gpus().at(ordinal);
    std::uint64_t total = 0;
    for (const auto& memory :
         list_of(blank<ze_device_memory_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES),
                 "read a GPU's memory size", loader.zeDeviceGetMemoryProperties, gpu.handle)) {
        total += memory.totalSize;
    }
    return format("%s, %s, %s DMA-BUF", gpu.name.c_str(), size_text(total).c_str(),
                  gpu.exports_dmabuf ? "with" : "without");
}

} // namespace weft::uct::ze
