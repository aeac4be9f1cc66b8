#include "rocm_gpu.h"

namespace weft::test {
namespace {

int current_device()
{
    int device = 0;
    must(HIP(hipGetDevice)(&device));
    return device;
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
        .preparing = {"hipHostRegister", "hipStreamCreateWithFlags", "hipEventCreateWithFlags",
                      "hipSetDevice", "hipGetDevice"},
        .sharing = {"hipIpcGetMemHandle", "hipIpcOpenMemHandle"},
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
        return error << 32 | current_device();
    }

    std::shared_ptr<void> select(int device) override
    {
        const int before = current_device();
        must(HIP(hipSetDevice)(device));
        return {this, [before](void*) { EXPECT_EQ(HIP(hipSetDevice)(before), hipSuccess); }};
    }

    Block allocate(Role role, Source /*source*/, size_t size, const Placement& placement) override
    {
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

void must(hipError_t result, Caller caller)
{
    if (result != hipSuccess)
        give_up("HIP error " + std::to_string(result), caller);
}

} // namespace weft::test
