#include "uct/rocm/runtime.h"

#include "ucs/base/text.h"

#include <dlfcn.h>

#include <atomic>
#include <mutex>

namespace weft::uct::rocm {

Runtime hip;

namespace {

constexpr const char* install = "install ROCm 5.0 or newer";

constinit std::atomic<bool> has_hip = false;
constinit Hsa lone_hsa; ///< Serves while the process has HSA and no HIP.

std::optional<kit::Library> find_hip(int flags)
{
    for (const char* name :
         {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"}) {
        if (void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | flags)) {
            return kit::Library{handle, name, install};
        }
    }
    return {};
}

void bind_hip(const kit::Library& library)
{
    Runtime calls{};
    WEFT_HIP_CALLS(WEFT_BIND_CALL)
    WEFT_BIND_CALL(hipMalloc)
    WEFT_BIND_CALL(hipMallocManaged)
    library.bind("hipMemGetAccess", calls.hipMemGetAccess, false);
    library.bind("hipThreadExchangeStreamCaptureMode", calls.hipThreadExchangeStreamCaptureMode,
                 false);
    calls.hsa = Hsa(library);
    static std::once_flag once;
    std::call_once(once, [&] { hip = calls; });
    has_hip.store(true, std::memory_order_release);
}

/// The application's runtime comes first: a second one would know nothing of its memory.
bool binds_applications_hip()
{
    static std::atomic<unsigned long long> libraries_seen;
    if (has_hip.load(std::memory_order_acquire)) {
        return true;
    }
    if (const unsigned long long libraries = kit::services.count_libraries();
        libraries != libraries_seen) {
        if (const std::optional<kit::Library> library = find_hip(RTLD_NOLOAD)) {
            bind_hip(*library);
            return true;
        }
        libraries_seen = libraries;
    }
    return false;
}

bool is_running()
{
    static std::atomic<bool> has_started;
    if (!has_started.load(std::memory_order_relaxed) && hip.hsa.is_running()) {
        has_started.store(true, std::memory_order_relaxed);
    }
    return has_started.load(std::memory_order_relaxed);
}

constexpr kit::Meaning meanings[] = {
    {hipErrorOutOfMemory, UCS_ERR_NO_MEMORY},
    {hipErrorInvalidValue, UCS_ERR_INVALID_PARAM},
    {hipErrorNoDevice, UCS_ERR_NO_DEVICE,
     "check rocminfo and HIP_VISIBLE_DEVICES, and that this user may open /dev/kfd"},
    {hipErrorNotSupported, UCS_ERR_UNSUPPORTED},
    {hipErrorIllegalAddress, UCS_ERR_IO_ERROR,
     "a kernel has faulted, or a buffer was freed during a transfer"}};

} // namespace

void bind_runtime()
{
    constexpr const char* name = "libhsa-runtime64.so.1";
    if (binds_applications_hip()) {
        return;
    }
    if (void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) {
        lone_hsa = Hsa({handle, name, install});
    } else {
        require_hip();
    }
}

void require_hip()
{
    if (binds_applications_hip()) {
        return;
    }
    const std::optional<kit::Library> library = find_hip(0);
    if (!library) {
        throw Error(UCS_ERR_NO_DEVICE,
                    format("cannot load the HIP runtime of ROCm 5, 6 or 7: %s", dlerror()));
    }
    bind_hip(*library);
}

bool is_worth_asking_hip(std::uint64_t address)
{
    if (binds_applications_hip()) {
        return is_running();
    }
    if (!lone_hsa.is_running() || !lone_hsa.gpu_memory_at(address)) {
        return false;
    }
    require_hip();
    return true;
}

Version version()
{
    static const int number = [] {
        int read = 0;
        check(hip.hipRuntimeGetVersion(&read), "read the HIP runtime's version");
        return read;
    }();
    return {number / 10'000'000, number / 100'000 % 100};
}

hipError_t clear_last_error(hipError_t result)
{
    if (result != hipSuccess) {
        static_cast<void>(hip.hipGetLastError());
    }
    return result;
}

void check(hipError_t result, std::string_view action)
{
    if (clear_last_error(result) != hipSuccess) [[unlikely]] {
        const kit::Meaning meaning = kit::meaning_of(result, meanings);
        throw Error(meaning.status,
                    "cannot " + std::string(action) + ": " + hip.hipGetErrorName(result),
                    meaning.remedy);
    }
}

void warn_on_failure(hipError_t result, std::string_view action) noexcept
{
    // An exiting process shuts the runtime down, and that frees everything.
    if (clear_last_error(result) != hipErrorDeinitialized) {
        kit::guarded_clean_up([&] { check(result, action); });
    }
}

// The address of `hip` keeps these contexts apart from other vendors'.
GpuContext context_of(int ordinal)
{
    return {&hip, static_cast<std::uint64_t>(ordinal)};
}

int ordinal_of(const GpuContext& context)
{
    return static_cast<int>(context.id);
}

// The exchange fails only if the runtime has shut down, which the next call will report.
void RelaxedCaptureMode::exchange_mode() noexcept
{
    if (hip.hipThreadExchangeStreamCaptureMode != nullptr) {
        static_cast<void>(clear_last_error(hip.hipThreadExchangeStreamCaptureMode(&mode_)));
    }
}

bool is_capture_error(hipError_t result)
{
    return result >= hipErrorStreamCaptureUnsupported && result <= hipErrorStreamCaptureWrongThread;
}

DeviceScope::DeviceScope(const GpuContext& context)

{
    check(hip.hipGetDevice(&before_), "read the thread's HIP device");
    has_changed_ = before_ != ordinal_of(context);
    if (has_changed_) {
        check(hip.hipSetDevice(ordinal_of(context)), "select a buffer's HIP device");
    }
}

DeviceScope::~DeviceScope()
{
    if (has_changed_) {
        warn_on_failure(hip.hipSetDevice(before_), "restore the thread's HIP device");
    }
}

int count_gpus()
{
    require_hip();
    int count = 0;
    check(hip.hipGetDeviceCount(&count), "find an AMD GPU");
    check(count > 0 ? hipSuccess : hipErrorNoDevice, "find an AMD GPU");
    return count;
}

std::string bus_address_of(int ordinal)
{
    std::array<char, 32> bus{};
    check(hip.hipDeviceGetPCIBusId(bus.data(), bus.size(), ordinal), "read a GPU's bus address");
    return bus.data();
}

std::string describe_gpu(int ordinal)
{
    std::array<char, 256> name{};
    std::size_t memory = 0;
    check(hip.hipDeviceGetName(name.data(), name.size(), ordinal), "read a GPU's name");
    check(hip.hipDeviceTotalMem(&memory, ordinal), "read a GPU's memory size");
    return format("%s, %s, at %s, HIP %d.%d", name.data(), size_text(memory).c_str(),
                  bus_address_of(ordinal).c_str(), version().major, version().minor);
}

} // namespace weft::uct::rocm
