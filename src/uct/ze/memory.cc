#include "uct/ze/memory.h"

#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"
#include "ucs/os/mapping.h"
#include "uct/gpu/kit/mappings.h"
#include "uct/ze/descriptors.h"
#include "uct/ze/machine.h"

#include <tuple>

namespace weft::uct::ze {
namespace {

constexpr const char* unsupported = "the GPU or its driver cannot export memory";

ucs_memory_type_t type_of(ze_memory_type_t type)
{
    switch (type) {
    case ZE_MEMORY_TYPE_HOST:
        return UCS_MEMORY_TYPE_ZE_HOST;
    case ZE_MEMORY_TYPE_DEVICE:
        return UCS_MEMORY_TYPE_ZE_DEVICE;
    case ZE_MEMORY_TYPE_SHARED:
        return UCS_MEMORY_TYPE_ZE_MANAGED;
    default:
        return UCS_MEMORY_TYPE_HOST;
    }
}

ze_memory_allocation_properties_t blank_properties()
{
    return blank<ze_memory_allocation_properties_t>(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
}

/// Only addresses from zeVirtualMemReserve have an access attribute.
bool is_mapping(const Platform& platform, const Allocation& allocation)
{
    ze_memory_access_attribute_t access{};
    std::size_t length = 0;
    return loader.zeVirtualMemGetAccessAttribute(platform.context(), pointer_to(allocation.base),
                                                 allocation.length, &access,
                                                 &length) == ZE_RESULT_SUCCESS;
}

const char* why_unshareable(const Platform& platform, const Allocation& allocation)
{
    if (allocation.type != UCS_MEMORY_TYPE_ZE_DEVICE) {
        return "only Level Zero's device memory has IPC handles";
    }
    return is_mapping(platform, allocation) ? "it is Level Zero virtual memory" : nullptr;
}

Allocation allocation_at(Platform& platform, std::uint64_t address)
{
    constexpr const char* action = "ask Level Zero about an address";
    auto properties = blank_properties();
    ze_device_handle_t device = nullptr;
    const ze_result_t result = loader.zeMemGetAllocProperties(
        platform.context(), pointer_to(address), &properties, &device);
    // The driver is gone in a forked child, and in a process that is exiting.
    check(result == ZE_RESULT_ERROR_UNINITIALIZED ? ZE_RESULT_SUCCESS : result, action);
    if (type_of(properties.type) == UCS_MEMORY_TYPE_HOST) {
        return {};
    }
    void* base = nullptr;
    std::size_t length = 0;
    check(loader.zeMemGetAddressRange(platform.context(), pointer_to(address), &base, &length),
          action);
    Allocation found{.type = type_of(properties.type),
                     .context = platform.gpu_of(device).gpu_context(),
                     .base = address_of(base),
                     .length = length,
                     .id = properties.id,
                     .unshareable = nullptr};
    found.unshareable = why_unshareable(platform, found);
    return found;
}

Allocation spanning(Platform& platform, const Allocation& first, std::uint64_t address,
                    std::size_t length)
{
    const auto mapping_at = [&](std::uint64_t base) -> std::optional<Allocation> {
        const Allocation next = allocation_at(platform, base);
        if (next.type == UCS_MEMORY_TYPE_HOST || !is_mapping(platform, first) ||
            !is_mapping(platform, next)) {
            return {};
        }
        if (next.type != first.type || next.context != first.context) {
            throw Error(UCS_ERR_UNSUPPORTED, "cannot use a Level Zero buffer: its mappings lie on "
                                             "different devices; pass each device's part alone");
        }
        return next;
    };
    Allocation whole = first;
    kit::span_mappings(whole, address, length, mapping_at);
    return whole;
}

Gpu& gpu_numbered(std::size_t ordinal)
{
    const std::vector<Gpu*> gpus = root_gpus();
    if (ordinal >= gpus.size()) {
        throw Error(UCS_ERR_NO_DEVICE,
                    format("UCX_ZE_COPY_DEVICE_ORDINAL is %zu, and Level Zero has %zu GPUs, which "
                           "are numbered from 0",
                           ordinal, gpus.size()),
                    "see 'ucx_info -d'");
    }
    return *gpus[ordinal];
}

void require_exportable(const Gpu& gpu)
{
    if (!gpu.exports_dmabuf) {
        throw Error(
            UCS_ERR_UNSUPPORTED,
            format("the Level Zero GPU '%s' cannot export memory as a DMA-BUF", gpu.name.c_str()));
    }
}

ze_result_t try_allocate(const Gpu& gpu, ucs_memory_type_t type, std::size_t length,
                         bool asks_for_export, void*& base)
{
    auto exportable =
        blank<ze_external_memory_export_desc_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);
    exportable.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    auto host = blank<ze_host_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    auto device = blank<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    host.pNext = device.pNext = asks_for_export ? &exportable : nullptr;
    ze_context_handle_t context = gpu.platform.context();
    if (type == UCS_MEMORY_TYPE_ZE_HOST) {
        return loader.zeMemAllocHost(context, &host, length, page_size(), &base);
    }
    if (type == UCS_MEMORY_TYPE_ZE_DEVICE) {
        return loader.zeMemAllocDevice(context, &device, length, page_size(), gpu.handle, &base);
    }
    return loader.zeMemAllocShared(context, &device, &host, length, page_size(), gpu.handle, &base);
}

bool may_be_refusal_of_export(ze_result_t result)
{
    return result != ZE_RESULT_SUCCESS && result != ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY &&
           result != ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY &&
           result != ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
}

const char* why_not_ask_for_export(const Gpu& gpu, ucs_memory_type_t type, Ternary option)
{
    if (type == UCS_MEMORY_TYPE_ZE_MANAGED) {
        return "it is managed memory";
    }
    if (option == Ternary::no) {
        return "it was allocated while UCX_ZE_COPY_DMABUF was no";
    }
    if (option == Ternary::yes) {
        require_exportable(gpu);
    }
    return gpu.exports_dmabuf ? nullptr : unsupported;
}

int ask_for_descriptor(const Allocation& allocation)
{
    auto exported =
        blank<ze_external_memory_export_fd_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
    exported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    exported.fd = -1;
    auto properties = blank_properties();
    properties.pNext = &exported;
    constexpr const char* action = "export Level Zero memory as a DMA-BUF";
    check(loader.zeMemGetAllocProperties(Gpu::at(allocation.context).platform.context(),
                                         pointer_to(allocation.base), &properties, nullptr),
          action);
    check(exported.fd >= 0 ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, action);
    return exported.fd;
}

/// What the module has allocated, by base: why it cannot be exported, or null.
using OwnMemory = kit::LockedMap<const char*>;

const char* why_unexportable(const Allocation& allocation, bool is_vouched_for)
{
    auto& [mutex, refusals] = kit::singleton<OwnMemory>();
    const std::lock_guard held(mutex);
    if (const auto own = refusals.find(allocation.base); own != refusals.end()) {
        return own->second;
    }
    if (const char* why = why_not_ask_for_export(Gpu::at(allocation.context), allocation.type,
                                                 Ternary::attempt)) {
        return why;
    }
    return is_vouched_for
               ? nullptr
               : "the application allocated it, and its descriptor may hold other bytes; allocate "
                 "it with ucp_mem_map, or with ze_external_memory_export_desc_t and set "
                 "UCX_ZE_COPY_DMABUF=yes";
}

} // namespace

Allocation classify(std::uint64_t address, std::size_t length)
{
    if (Machine* machine = running_machine()) {
        for (Platform& platform : machine->platforms) {
            if (const Allocation found = allocation_at(platform, address);
                found.type != UCS_MEMORY_TYPE_HOST) {
                return spanning(platform, found, address, length);
            }
        }
        if (!machine->failure.empty()) {
            throw Error(UCS_ERR_NO_DEVICE, machine->failure);
        }
    }
    return {};
}

void require_dmabuf_support()
{
    for (const Gpu* gpu : root_gpus()) {
        require_exportable(*gpu);
    }
}

Allocation allocate(ucs_memory_type_t type, std::size_t length, const AllocOptions& options)
{
    length = round_up(length, page_size());
    Gpu& gpu =
        options.context != nullptr ? Gpu::at(*options.context) : gpu_numbered(options.ordinal);
    const char* refusal = why_not_ask_for_export(gpu, type, options.exportable);
    std::string action =
        format("allocate %s of %s memory", size_text(length).c_str(), memory_type_names[type]);

    void* base = nullptr;
    ze_result_t result = try_allocate(gpu, type, length, refusal == nullptr, base);
    if (refusal == nullptr && may_be_refusal_of_export(result)) {
        if (options.exportable == Ternary::yes) {
            throw Error(UCS_ERR_UNSUPPORTED, driver_error(result, action + " for export").what(),
                        "set UCX_ZE_COPY_DMABUF=try to do without");
        }
        refusal = "the driver refused to allocate it for export";
        result = try_allocate(gpu, type, length, false, base);
    }
    check(result, action);
    const auto free_memory = [&](void* memory) {
        loader.zeMemFree(gpu.platform.context(), memory);
    };
    std::unique_ptr<void, decltype(free_memory)> unless_kept(base, free_memory);
    const Allocation allocation = allocation_at(gpu.platform, address_of(base));
    auto& [mutex, refusals] = kit::singleton<OwnMemory>();
    const std::lock_guard held(mutex);
    refusals[address_of(base)] = refusal;
    std::ignore = unless_kept.release();
    return allocation;
}

void release(const Allocation& allocation)
{
    {
        auto& [mutex, refusals] = kit::singleton<OwnMemory>();
        const std::lock_guard held(mutex);
        refusals.erase(allocation.base);
    }
    const ze_result_t result = loader.zeMemFree(Gpu::at(allocation.context).platform.context(),
                                                pointer_to(allocation.base));
    // An exiting process shuts the driver down, and that frees everything.
    check(result == ZE_RESULT_ERROR_UNINITIALIZED ? ZE_RESULT_SUCCESS : result,
          "free Level Zero memory");
}

kit::DmaBuf export_dmabuf(const Allocation& allocation, Bytes range, bool is_vouched_for)
{
    const Allocation first = classify(allocation.base, 1);
    if (first.type == allocation.type && first.length < allocation.length &&
        is_mapping(Gpu::at(allocation.context).platform, first)) {
        kit::refuse_dmabuf("it spans several mappings of virtual memory");
    }
    kit::require_unchanged(allocation, first);
    if (const char* why = why_unexportable(allocation, is_vouched_for)) {
        kit::refuse_dmabuf(why);
    }
    // These two checks can prove that the descriptor is wrong. None can prove that it is right.
    if (allocation.base % page_size() != 0) {
        kit::refuse_dmabuf(
            "it shares its pages with other allocations, so it was not made for export");
    }
    const int given = ask_for_descriptor(allocation);
    Fd dmabuf = own_descriptor_of(given, ask_for_descriptor(allocation));
    if (length_of(dmabuf) < allocation.length) {
        kit::refuse_dmabuf("its descriptor is shorter than it is, as when it spans a GPU's tiles");
    }
    return {dmabuf.release(), address_of(range.data()) - allocation.base};
}

} // namespace weft::uct::ze
