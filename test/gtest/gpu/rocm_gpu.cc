#include "rocm_gpu.h"

#include <dlfcn.h>
#include <hsa/hsa_ext_amd.h>

#define HSA(function) reinterpret_cast<decltype(&(function))>(hsa_function(#function))

namespace weft::test {
namespace {

int current_device()
{
    int device = 0;
    must(HIP(hipGetDevice)(&device));
    return device;
}

void* hsa_function(const char* name)
{
    static void* const library = dlopen("libhsa-runtime64.so.1", RTLD_NOW);
    void* found = library != nullptr ? dlsym(library, name) : nullptr;
    if (found == nullptr)
        give_up(std::string("HSA lacks ") + name);
    return found;
}

template <class Item>
hsa_status_t collect(Item item, void* items)
{
    static_cast<std::vector<Item>*>(items)->push_back(item);
    return HSA_STATUS_SUCCESS;
}

/// Two mappings, which only the first GPU may use.
Block allocate_hip_mappings(Source source, size_t size, uint64_t hint)
{
    void* base = nullptr;
    must(HIP(hipMemAddressReserve)(&base, size, 0, at_address(hint), 0));
    const std::array<void*, 2> halves{base, static_cast<char*>(base) + size / 2};
    for (void* half : halves) {
        hipMemAllocationProp properties{};
        properties.type = hipMemAllocationTypePinned;
        properties.location = {hipMemLocationTypeDevice,
                               source == Source::spread_vmm && half == base ? 1 : 0};
        hipMemGenericAllocationHandle_t handle{};
        must(HIP(hipMemCreate)(&handle, size / 2, &properties, 0));
        must(HIP(hipMemMap)(half, size / 2, 0, handle, 0));
        must(HIP(hipMemRelease)(handle));
        const hipMemAccessDesc access{{hipMemLocationTypeDevice, 0},
                                      hipMemAccessFlagsProtReadWrite};
        must(HIP(hipMemSetAccess)(half, size / 2, &access, 1));
    }
    return {address_of(base), [=] {
                for (void* half : halves)
                    EXPECT_EQ(HIP(hipMemUnmap)(half, size / 2), hipSuccess);
                EXPECT_EQ(HIP(hipMemAddressFree)(base, size), hipSuccess);
            }};
}

Facts rocm_facts()
{
    return {
        .name = "rocm",
        .suites = "Rocm",
        .libraries = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"},
        .types = {UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_ROCM, UCS_MEMORY_TYPE_ROCM_MANAGED},
        .sources = {Source::plain},
        .ipc = Transport{"rocm_ipc", "rocm_ipc", "rocm_ipc"},
        .allocation_unit = 1,
        .copying = {"hipMemcpyAsync"},
        .submitting = {"hipEventRecord"},
        .preparing = {"hipHostRegister", "hipStreamCreateWithPriority", "hipEventCreateWithFlags",
                      "hipSetDevice", "hipGetDevice"},
        .sharing = {"hipIpcGetMemHandle", "hipIpcOpenMemHandle"},
        .closing = "hipIpcCloseMemHandle",
        .visibility = "HIP_VISIBLE_DEVICES",
        .starting = "hipGetDeviceCount",
        .failure = hipErrorUnknown,
        .no_device = hipErrorNoDevice};
}

class Rocm final : public Gpu {
public:
    Rocm() : Gpu(rocm_facts()) {}

    bool is_running() override
    {
        uint16_t version = 0;
        return reinterpret_cast<int (*)(int, void*)>(find("hsa_system_get_info"))(0, &version) == 0;
    }

    int count() override
    {
        int count = 0;
        must(HIP(hipGetDeviceCount)(&count));
        return count;
    }

    /// An error that Weft left behind would be taken for the application's.
    uint64_t thread_state() override
    {
        const uint64_t error = HIP(hipGetLastError)();
        hipStreamCaptureMode mode = hipStreamCaptureModeGlobal;
        must(HIP(hipThreadExchangeStreamCaptureMode)(&mode));
        return error << 32 | mode << 16 | current_device();
    }

    std::shared_ptr<void> select(int device) override
    {
        const int before = current_device();
        must(HIP(hipSetDevice)(device));
        return {this, [before](void*) { EXPECT_EQ(HIP(hipSetDevice)(before), hipSuccess); }};
    }

    Block allocate(Role role, Source source, size_t size, const Placement& placement) override
    {
        if (source == Source::hsa)
            return allocate_from_hsa(placement.device, size);
        if (source != Source::plain)
            return allocate_hip_mappings(source, size, placement.address);
        using Plain = hipError_t (*)(void**, size_t); // The header overloads both.
        using Managed = hipError_t (*)(void**, size_t, unsigned);
        const auto scope = select(placement.device);
        void* base = nullptr;
        must(role == Role::device ? reinterpret_cast<Plain>(find("hipMalloc"))(&base, size)
                                  : reinterpret_cast<Managed>(find("hipMallocManaged"))(
                                        &base, size, hipMemAttachGlobal));
        return {address_of(base), [base] { EXPECT_EQ(HIP(hipFree)(base), hipSuccess); }};
    }

    size_t free_memory() override
    {
        size_t free = 0;
        size_t total = 0;
        must(HIP(hipMemGetInfo)(&free, &total));
        return free;
    }

private:
    std::string start() override
    {
        int count = 0;
        const hipError_t result = HIP(hipGetDeviceCount)(&count);
        return result == hipSuccess ? "" : "HIP found no GPU: error " + std::to_string(result);
    }

    void copy(uint64_t to, uint64_t from, size_t size) override
    {
        const auto scope = select(0);
        if (stream_ == nullptr) {
            must(HIP(hipStreamCreateWithFlags)(&stream_, hipStreamNonBlocking));
            must(HIP(hipHostRegister)(pages.bytes.data(), pages.bytes.size(),
                                      hipHostRegisterPortable));
        }
        must(
            HIP(hipMemcpyAsync)(at_address(to), at_address(from), size, hipMemcpyDefault, stream_));
        must(HIP(hipStreamSynchronize)(stream_));
    }

    hipStream_t stream_ = nullptr;
};

} // namespace

Gpu& rocm_gpu()
{
    static Gpu& only = *new Rocm;
    return only;
}

Block allocate_from_hsa(int gpu, size_t size)
{
    EXPECT_EQ(HSA(hsa_init)(), HSA_STATUS_SUCCESS);
    std::vector<hsa_agent_t> agents;
    HSA(hsa_iterate_agents)(collect<hsa_agent_t>, &agents);
    std::erase_if(agents, [gpu](hsa_agent_t agent) {
        hsa_device_type_t type{};
        HSA(hsa_agent_get_info)(agent, HSA_AGENT_INFO_DEVICE, &type);
        return type != (gpu < 0 ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    });
    std::vector<hsa_amd_memory_pool_t> pools;
    HSA(hsa_amd_agent_iterate_memory_pools)
    (agents.at(std::max(gpu, 0)), collect<hsa_amd_memory_pool_t>, &pools);
    void* base = nullptr;
    if (HSA(hsa_amd_memory_pool_allocate)(pools.at(0), size, 0, &base) != HSA_STATUS_SUCCESS)
        give_up("HSA allocated nothing");
    return {address_of(base),
            [base] { EXPECT_EQ(HSA(hsa_amd_memory_pool_free)(base), HSA_STATUS_SUCCESS); }};
}

void must(hipError_t result, Caller caller)
{
    if (result != hipSuccess)
        give_up("HIP error " + std::to_string(result), caller);
}

} // namespace weft::test
