#include "uct/rocm/runtime.h"

#include "ucs/base/text.h"

#include <dlfcn.h>

#include <atomic>

namespace weft::uct::rocm {

Runtime hip;

namespace {

/// The application's runtime comes first: a second one would know nothing of its memory.
kit::Library open_library()
{
    constexpr std::array names{"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                               "libamdhip64.so.5"};
    for (const int if_loaded : {RTLD_NOLOAD, 0}) {
        for (const char* name : names) {
            if (void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | if_loaded)) {
                return {handle, name, "install ROCm 5.0 or newer"};
            }
        }
    }
    throw Error(UCS_ERR_NO_DEVICE,
                format("cannot load the HIP runtime of ROCm 5, 6 or 7: %s", dlerror()));
}

struct Meaning {
    Status status;
    const char* remedy = "";
};

Meaning meaning_of(hipError_t result)
{
    switch (result) {
    case hipErrorOutOfMemory:
        return {UCS_ERR_NO_MEMORY};
    case hipErrorInvalidValue:
        return {UCS_ERR_INVALID_PARAM};
    case hipErrorNoDevice:
        return {UCS_ERR_NO_DEVICE,
                "; check rocminfo and HIP_VISIBLE_DEVICES, and that this user may open /dev/kfd"};
    case hipErrorNotSupported:
        return {UCS_ERR_UNSUPPORTED};
    case hipErrorIllegalAddress:
        return {UCS_ERR_IO_ERROR,
                "; a kernel has faulted, or a buffer was freed during a transfer"};
    default:
        return {UCS_ERR_IO_ERROR};
    }
}

std::string describe_gpu(int ordinal)
{
    std::array<char, 256> name{};
    std::array<char, 32> bus{};
    std::size_t memory = 0;
    check(hip.hipDeviceGetName(name.data(), name.size(), ordinal), "read a GPU's name");
    check(hip.hipDeviceGetPCIBusId(bus.data(), bus.size(), ordinal), "read a GPU's bus address");
    check(hip.hipDeviceTotalMem(&memory, ordinal), "read a GPU's memory size");
    return format("GPU %d: %s, %s, at %s, HIP %d.%d\n", ordinal, name.data(),
                  size_text(memory).c_str(), bus.data(), version().major, version().minor);
}

} // namespace

void bind_runtime()
{
    const kit::Library library = open_library();
#define WEFT_HIP_BIND(function) library.bind(#function, hip.function);
    WEFT_HIP_CALLS(WEFT_HIP_BIND)
    WEFT_HIP_BIND(hipMalloc)
    WEFT_HIP_BIND(hipMallocManaged)
    WEFT_HIP_BIND(hsa_system_get_info)
#undef WEFT_HIP_BIND
    hip.hsa_amd_portable_export_dmabuf =
        reinterpret_cast<decltype(hip.hsa_amd_portable_export_dmabuf)>(
            library.find("hsa_amd_portable_export_dmabuf"));
}

bool is_running()
{
    constexpr int major_version = 0; // HSA_SYSTEM_INFO_VERSION_MAJOR
    static std::atomic<bool> has_started;
    if (std::uint16_t ignored = 0; !has_started.load(std::memory_order_relaxed) &&
                                   hip.hsa_system_get_info(major_version, &ignored) == 0) {
        has_started.store(true, std::memory_order_relaxed);
    }
    return has_started.load(std::memory_order_relaxed);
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
        const Meaning meaning = meaning_of(result);
        throw Error(meaning.status, format("cannot %s: %s%s", std::string(action).c_str(),
                                           hip.hipGetErrorName(result), meaning.remedy));
    }
}

void warn_unless_done(hipError_t result, std::string_view action) noexcept
{
    // An exiting process shuts the runtime down, and that frees everything.
    if (clear_last_error(result) != hipErrorDeinitialized) {
        kit::guarded_clean_up([&] { check(result, action); });
    }
}

// The pointer keeps these places apart from other vendors'.
Place place_of(int ordinal)
{
    return {&hip, static_cast<std::uint64_t>(ordinal)};
}

int ordinal_of(const Place& place)
{
    return static_cast<int>(place.id);
}

int current_ordinal()
{
    int ordinal = 0;
    check(hip.hipGetDevice(&ordinal), "read the thread's HIP device");
    return ordinal;
}

DeviceScope::DeviceScope(const Place& place)
    : before_(current_ordinal()), has_changed_(before_ != ordinal_of(place))
{
    if (has_changed_) {
        check(hip.hipSetDevice(ordinal_of(place)), "select a buffer's HIP device");
    }
}

DeviceScope::~DeviceScope()
{
    if (has_changed_) {
        warn_unless_done(hip.hipSetDevice(before_), "restore the thread's HIP device");
    }
}

int count_gpus()
{
    int count = 0;
    check(hip.hipGetDeviceCount(&count), "find an AMD GPU");
    check(count > 0 ? hipSuccess : hipErrorNoDevice, "find an AMD GPU");
    return count;
}

std::string describe_gpus()
{
    std::string lines;
    for (int ordinal = 0, count = count_gpus(); ordinal < count; ++ordinal) {
        lines += describe_gpu(ordinal);
    }
    return lines;
}

} // namespace weft::uct::rocm
