// The table of vendors, and their settings. Their modules are loaded in modules.cc.
#include "uct/gpu/vendor.h"

#include "ucs/base/text.h"
#include "ucs/memory/type_names.h"

#include <unistd.h>

#include <algorithm>

namespace weft::uct::gpu {
namespace {

constexpr std::size_t min_fragment = 64 * kib;
constexpr std::size_t max_fragment = 64 * mib;

/// A size that names no type is that of host memory.
std::size_t parse_fragment_size(std::string_view text, ucs_memory_type_t type)
{
    const bool is_host = type == UCS_MEMORY_TYPE_HOST;
    std::size_t size = is_host ? mib : 32 * mib;
    for (std::string_view entry : split(text, ',')) {
        const std::size_t colon = entry.find(':');
        const std::size_t given = parse_plain_size(trim(entry.substr(colon + 1)));
        if (colon == std::string_view::npos
                ? is_host
                : parse_memory_type(trim(entry.substr(0, colon))) == type) {
            size = given;
        }
    }
    return round_up(std::clamp(size, min_fragment, max_fragment), min_fragment);
}

std::uint32_t parse_memory_types(std::string_view text)
{
    std::uint32_t types = 0;
    for (const std::string_view name : split(text, ',')) {
        types |= 1U << parse_memory_type(name);
    }
    return types;
}

constexpr StringSetting fragment_size_setting{
    "RNDV_FRAG_SIZE", "host:1M,cuda:32M,rocm:32M,ze-device:32M",
    "The size of the fragments through which GPU memory is staged, as a list of TYPE:SIZE, or SIZE "
    "for the host's. Each is kept between 64K and 64M. For each GPU context a worker pins at most "
    "16 on the host and 16 more for TCP streams, and allocates at most 9 on the device.",
    [](std::string_view text) { parse_fragment_size(text, UCS_MEMORY_TYPE_HOST); }};
constexpr StringSetting fragment_types_setting{
    "RNDV_FRAG_MEM_TYPES", "cuda,rocm,ze-device,host",
    "The types of memory that fragments may be in. Those on a device carry long transfers between "
    "local processes that can share neither buffer. Host memory serves when no other can, whether "
    "or not it is listed.",
    [](std::string_view text) { parse_memory_types(text); }};
constexpr StringSetting module_folder_setting{
    "MODULE_DIR", "",
    "A folder to search for the vendors' modules before 'weft' beside the library."};

#ifdef WEFT_HAVE_CUDA
constexpr TernarySetting cuda_fabric_setting{"CUDA_COPY_ENABLE_FABRIC", "try",
                                             "Whether ucp_mem_map allocates CUDA memory with "
                                             "fabric handles. With yes it fails if it cannot."};
constexpr TernarySetting cuda_mnnvl_setting{
    "CUDA_IPC_ENABLE_MNNVL", "try",
    "Whether CUDA memory with fabric handles goes over NVLink between hosts, where it would "
    "otherwise be staged. Both sides must allow it. With yes a failure to is a warning."};
constexpr TernarySetting cuda_dmabuf_setting{
    "CUDA_COPY_DMABUF", "try",
    "Whether CUDA memory may be exported as DMA-BUF. With yes, ucp_mem_map fails for device memory "
    "that cannot be."};
#endif

#ifdef WEFT_HAVE_ROCM
constexpr TernarySetting rocm_dmabuf_setting{
    "ROCM_COPY_DMABUF", "try",
    "Whether ROCm memory may be exported as DMA-BUF. With yes, ucp_init fails if the runtime lacks "
    "the call, and ucp_mem_map for device memory that cannot be."};
#endif

#ifdef WEFT_HAVE_ZE
constexpr TernarySetting ze_dmabuf_setting{
    "ZE_COPY_DMABUF", "try",
    "Which ze-host and ze-device memory is exported as DMA-BUF. try: what ucp_mem_map allocates, "
    "if the GPU can. yes: the application's too, which must then all be allocated with "
    "ze_external_memory_export_desc_t, or peers will silently get wrong bytes. With yes, ucp_init "
    "fails if a GPU cannot export."};
constexpr NumberSetting ze_ordinal_setting{"ZE_COPY_DEVICE_ORDINAL", "0",
                                           "The GPU on which ucp_mem_map allocates Level Zero "
                                           "memory, as 'ucx_info -d' numbers them."};
#endif

template <class... Types>
constexpr std::uint32_t bits(Types... types)
{
    return ((1U << types) | ...);
}

// clang-format off
/// Unlike an array, it may be empty.
constexpr std::initializer_list<Vendor> all_vendors{
#ifdef WEFT_HAVE_CUDA
    {.name = "cuda",
     .copy_name = "cuda_copy",
     .ipc_name = "cuda_ipc",
     .drivers = {"libcuda.so"},
     .nodes = {"/dev/nvidiactl"},
     .device_type = UCS_MEMORY_TYPE_CUDA,
     .types = bits(UCS_MEMORY_TYPE_CUDA, UCS_MEMORY_TYPE_CUDA_MANAGED),
     .dmabuf_types = bits(UCS_MEMORY_TYPE_CUDA),
     .knows_dmabuf_support = false,
     .dmabuf = cuda_dmabuf_setting,
     .exportable = cuda_fabric_setting,
     .ordinal = nullptr,
     .between_hosts = &cuda_mnnvl_setting},
#endif
#ifdef WEFT_HAVE_ROCM
    {.name = "rocm",
     .copy_name = "rocm_copy",
     .ipc_name = "rocm_ipc",
     .drivers = {"libamdhip64.so", "libhsa-runtime64.so"},
     .nodes = {"/dev/kfd"},
     .device_type = UCS_MEMORY_TYPE_ROCM,
     .types = bits(UCS_MEMORY_TYPE_ROCM, UCS_MEMORY_TYPE_ROCM_MANAGED),
     .dmabuf_types = bits(UCS_MEMORY_TYPE_ROCM),
     .knows_dmabuf_support = true,
     .dmabuf = rocm_dmabuf_setting,
     .exportable = rocm_dmabuf_setting,
     .ordinal = nullptr},
#endif
#ifdef WEFT_HAVE_ZE
    {.name = "ze",
     .copy_name = "ze_copy",
     .ipc_name = "ze_ipc",
     .drivers = {"libze_loader.so"},
     .nodes = {"/sys/module/i915", "/sys/module/xe"},
     .device_type = UCS_MEMORY_TYPE_ZE_DEVICE,
     .types = bits(UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_DEVICE,
                   UCS_MEMORY_TYPE_ZE_MANAGED),
     .dmabuf_types = bits(UCS_MEMORY_TYPE_ZE_HOST, UCS_MEMORY_TYPE_ZE_DEVICE),
     .knows_dmabuf_support = true,
     .dmabuf = ze_dmabuf_setting,
     .exportable = ze_dmabuf_setting,
     .ordinal = &ze_ordinal_setting},
#endif
};

static_assert(all_vendors.size() <= max_vendors, "raise max_vendors");

constexpr const Setting* setting_list[] = {
    &fragment_size_setting, &fragment_types_setting, &module_folder_setting,
#ifdef WEFT_HAVE_CUDA
    &cuda_fabric_setting, &cuda_mnnvl_setting, &cuda_dmabuf_setting,
#endif
#ifdef WEFT_HAVE_ROCM
    &rocm_dmabuf_setting,
#endif
#ifdef WEFT_HAVE_ZE
    &ze_dmabuf_setting, &ze_ordinal_setting,
#endif
};
// clang-format on

} // namespace

constinit const SettingTable setting_table{"GPU memory", setting_list};

std::size_t fragment_size(const Config& config, ucs_memory_type_t type)
{
    return parse_fragment_size(config.get(fragment_size_setting), type);
}

std::uint32_t fragment_types(const Config& config)
{
    return parse_memory_types(config.get(fragment_types_setting));
}

void configure(const Config& config)
{
    if (config.is_set(module_folder_setting)) {
        set_module_folder(config.get(module_folder_setting));
    }
}

void check(const Result& result)
{
    if (result.status != UCS_OK) {
        throw Error(result.status, result.cause(), result.remedy());
    }
}

bool Vendor::has_node() const
{
    return std::any_of(nodes.begin(), nodes.end(),
                       [](const char* node) { return node != nullptr && access(node, F_OK) == 0; });
}

std::vector<std::string> Vendor::describe() const
{
    std::array<char, 4096> text{};
    check(load().describe(text));
    const std::vector<std::string_view> lines = split(text.data(), '\n');
    return {lines.begin(), lines.end()};
}

std::span<const Vendor> vendors()
{
    return {all_vendors.begin(), all_vendors.size()};
}

const Vendor& vendor_of(ucs_memory_type_t type)
{
    for (const Vendor& vendor : all_vendors) {
        if (type < UCS_MEMORY_TYPE_LAST && (vendor.types >> type & 1) != 0) {
            return vendor;
        }
    }
    throw Error(UCS_ERR_UNSUPPORTED,
                format("cannot use %s memory: this build has no back end for it", name_of(type)));
}

} // namespace weft::uct::gpu
