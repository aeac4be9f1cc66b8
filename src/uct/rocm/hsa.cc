#include "uct/rocm/hsa.h"

#include "ucs/base/text.h"

namespace weft::uct::rocm {
namespace {

constexpr int system_version_major = 0; // HSA_SYSTEM_INFO_VERSION_MAJOR
constexpr int agent_device = 17;        // HSA_AGENT_INFO_DEVICE
constexpr int agent_bdf = 0xa006;       // HSA_AMD_AGENT_INFO_BDFID
constexpr int agent_domain = 0xa00f;    // HSA_AMD_AGENT_INFO_DOMAIN
constexpr std::uint32_t gpu_device = 1; // HSA_DEVICE_TYPE_GPU

} // namespace

/// The start of hsa_amd_pointer_info_t.
struct Hsa::PointerInfo {
    enum Type : std::uint32_t { unknown, allocated, locked, graphics, imported };

    std::uint32_t size = sizeof(PointerInfo);
    Type type = unknown;
    void* agent_base = nullptr;
    void* host_base = nullptr;
    std::size_t length = 0;
    void* user_data = nullptr;
    std::uint64_t owner = 0;
};

Hsa::Hsa(const kit::Library& library)
{
    library.bind("hsa_amd_portable_export_dmabuf", export_dmabuf, false);
    library.bind("hsa_system_get_info", system_get_info_);
    library.bind("hsa_agent_get_info", agent_get_info_);
    library.bind("hsa_amd_pointer_info", pointer_info_);
}

bool Hsa::is_running() const
{
    std::uint16_t ignored = 0;
    return system_get_info_(system_version_major, &ignored) == 0;
}

std::uint32_t Hsa::attribute_of(std::uint64_t agent, int attribute) const
{
    std::uint32_t value = 0;
    if (const int status = agent_get_info_(agent, attribute, &value)) {
        throw Error(UCS_ERR_UNSUPPORTED,
                    format("cannot find the GPU of some HSA memory: hsa_status_t 0x%x; check "
                           "ROCR_VISIBLE_DEVICES",
                           static_cast<unsigned>(status)));
    }
    return value;
}

std::optional<HsaAllocation> Hsa::gpu_memory_at(std::uint64_t address) const
{
    PointerInfo info;
    if (pointer_info_(pointer_to(address), &info, nullptr, nullptr, nullptr) != 0 ||
        info.type == PointerInfo::unknown || info.type == PointerInfo::locked ||
        attribute_of(info.owner, agent_device) != gpu_device) {
        return {};
    }
    const std::uint32_t bdf = attribute_of(info.owner, agent_bdf);
    return HsaAllocation{address_of(info.agent_base), info.length,
                         format("%04x:%02x:%02x.%x", attribute_of(info.owner, agent_domain),
                                bdf >> 8 & 0xff, bdf >> 3 & 0x1f, bdf & 7)};
}

} // namespace weft::uct::rocm
