#include "uct/rocm/pointer.h"

#include "ucs/base/text.h"
#include "ucs/os/mapping.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <vector>

namespace weft::uct::rocm {
namespace {

constexpr const char* asking = "ask the HIP runtime about an address";

/// ROCm 6 renamed the first member, and renumbered it: 1 was device memory, and became the host's.
ucs_memory_type_t type_of(const hipPointerAttribute_t& attributes)
{
    if (attributes.isManaged != 0) {
        return UCS_MEMORY_TYPE_ROCM_MANAGED;
    }
    const int number = load<int>(&attributes);
    if (version().major < 6) {
        return number == 1 ? UCS_MEMORY_TYPE_ROCM : UCS_MEMORY_TYPE_HOST;
    }
    return number == 2   ? UCS_MEMORY_TYPE_ROCM
           : number == 3 ? UCS_MEMORY_TYPE_ROCM_MANAGED
                         : UCS_MEMORY_TYPE_HOST;
}

/// ROCm 5 answers an address that it does not know with an error.
bool means_host(hipError_t result)
{
    return result == hipErrorInvalidValue || result == hipErrorNoDevice ||
           result == hipErrorNotInitialized || result == hipErrorDeinitialized;
}

std::uint64_t id_of(void* base)
{
    static_assert(std::endian::native == std::endian::little); // It may write just 32 bits.
    std::uint64_t id = 0;
    check(hip.hipPointerGetAttribute(&id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, base), asking);
    return id;
}

/// Older releases print 0 for the PCI function of every partition, so a second round ignores it.
int ordinal_at(const std::string& bus_address)
{
    const int count = count_gpus();
    for (const std::size_t compared : {bus_address.size(), bus_address.size() - 1}) {
        for (int ordinal = 0; ordinal < count; ++ordinal) {
            if (bus_address_of(ordinal).compare(0, compared, bus_address, 0, compared) == 0) {
                return ordinal;
            }
        }
    }
    throw Error(UCS_ERR_UNSUPPORTED,
                format("cannot use HSA memory of the GPU at %s: HIP does not see that GPU; add it "
                       "to HIP_VISIBLE_DEVICES",
                       bus_address.c_str()));
}

Allocation hsa_allocation_at(std::uint64_t address)
{
    const std::optional<HsaAllocation> found = hip.hsa.gpu_memory_at(address);
    if (!found) {
        return {};
    }
    return {.type = UCS_MEMORY_TYPE_ROCM,
            .context = context_of(ordinal_at(found->bus_address)),
            .base = found->base,
            .length = found->length,
            .id = no_id,
            .unshareable = "it came straight from HSA, and HIP shares only its own memory",
            .has_async_memops = true,
            .keeps_async_memops = true};
}

/// Whether hipMemSetAccess has opened a mapping to the GPU, or nothing if it is no mapping. Before
/// ROCm 6.1 the call succeeds for any address, and writes nothing.
std::optional<bool> has_access(int ordinal, std::uint64_t base)
{
    constexpr int device_location = 1; // hipMemLocationTypeDevice
    const Runtime::Location gpu{device_location, ordinal};
    unsigned long long flags = ULLONG_MAX;
    if (hip.hipMemGetAccess == nullptr ||
        clear_last_error(hip.hipMemGetAccess(&flags, &gpu, pointer_to(base))) != hipSuccess ||
        flags == ULLONG_MAX) {
        return {};
    }
    return flags != 0;
}

bool is_mapping(const Allocation& allocation)
{
    return allocation.type == UCS_MEMORY_TYPE_ROCM && allocation.id != no_id &&
           has_access(ordinal_of(allocation.context), allocation.base).has_value();
}

/// Mappings may lie on one GPU and be open only to another.
GpuContext context_with_access(const std::vector<std::uint64_t>& mappings, int home)
{
    for (int step = 0, count = count_gpus(); step < count; ++step) {
        const int ordinal = (home + step) % count;
        if (std::all_of(mappings.begin(), mappings.end(), [&](std::uint64_t base) {
                return has_access(ordinal, base).value_or(false);
            })) {
            return context_of(ordinal);
        }
    }
    throw Error(UCS_ERR_INVALID_PARAM, "cannot use ROCm virtual memory: no GPU has access to all "
                                       "of the buffer; give it to one with hipMemSetAccess");
}

Allocation spanning(Allocation allocation, std::uint64_t address, std::size_t length)
{
    std::vector<std::uint64_t> mappings{allocation.base};
    kit::span_mappings(allocation, address, length, [&](std::uint64_t base) {
        mappings.push_back(base);
        const Allocation next = allocation_at(base);
        return is_mapping(next) ? std::optional(next) : std::nullopt;
    });
    allocation.context = context_with_access(mappings, ordinal_of(allocation.context));
    allocation.unshareable = "it was made by hipMemCreate, and HIP has no IPC handle for that";
    return allocation;
}

} // namespace

kit::AddressRange range_at(std::uint64_t address)
{
    kit::AddressRange range;
    const hipError_t result =
        hip.hipMemGetAddressRange(&range.base, &range.length, pointer_to(address));
    return clear_last_error(result) == hipSuccess ? range : kit::AddressRange{};
}

Allocation allocation_at(std::uint64_t address)
{
    hipPointerAttribute_t attributes{};
    const hipError_t result = hip.hipPointerGetAttributes(&attributes, pointer_to(address));
    if (means_host(clear_last_error(result))) {
        return {};
    }
    check(result, asking);
    const ucs_memory_type_t type = type_of(attributes);
    if (type == UCS_MEMORY_TYPE_HOST) {
        return {};
    }
    void* base = nullptr;
    std::size_t length = 0;
    check(hip.hipMemGetAddressRange(&base, &length, pointer_to(address)), asking);
    // HIP takes all of HSA's memory, the host's too, for one allocation of GPU 0's at 0x100.
    if (address_of(base) < page_size()) {
        return hsa_allocation_at(address);
    }
    const bool is_managed = type == UCS_MEMORY_TYPE_ROCM_MANAGED;
    return {.type = type,
            .context = context_of(std::max(attributes.device, 0)), // Managed memory may have none.
            .base = address_of(base),
            .length = length,
            .id = id_of(base),
            .unshareable =
                is_managed ? "ROCm cannot share managed memory between processes" : nullptr,
            .has_async_memops = !is_managed,
            .keeps_async_memops = !is_managed};
}

Allocation classify(std::uint64_t address, std::size_t length)
{
    const Allocation found = is_worth_asking_hip(address) ? allocation_at(address) : Allocation{};
    if (is_mapping(found)) {
        return spanning(found, address, length);
    }
    if (found.type != UCS_MEMORY_TYPE_HOST) {
        kit::require_within(found, address, std::max<std::size_t>(length, 1));
    }
    return found;
}

} // namespace weft::uct::rocm
