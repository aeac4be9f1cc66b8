#include "uct/cuda/base/driver.h"

#include "ucs/base/text.h"

#include <dlfcn.h>

#include <cstdio>

namespace weft::uct::cuda {

Driver driver;

namespace {

constexpr const char* library_name = "libcuda.so.1";

void (*write_log)(ucs_log_level_t, const char*);

template <class Function>
void bind(void* library, const char* name, Function& function)
{
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) {
        throw Error(
            UCS_ERR_UNSUPPORTED,
            format("%s lacks %s; install a driver for CUDA 12.0 or newer", library_name, name));
    }
}

struct Meaning {
    Status status;
    const char* remedy = "";
};

Meaning meaning_of(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return {UCS_ERR_NO_MEMORY};
    case CUDA_ERROR_INVALID_VALUE:
        return {UCS_ERR_INVALID_PARAM};
    case CUDA_ERROR_NO_DEVICE:
        return {UCS_ERR_NO_DEVICE, "; check nvidia-smi and CUDA_VISIBLE_DEVICES"};
    case CUDA_ERROR_STUB_LIBRARY:
        return {UCS_ERR_NO_DEVICE, "; take the toolkit's stubs directory out of LD_LIBRARY_PATH"};
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_NOT_PERMITTED:
        return {UCS_ERR_UNSUPPORTED};
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
        return {UCS_ERR_UNREACHABLE};
    case CUDA_ERROR_ALREADY_MAPPED:
        return {UCS_ERR_ALREADY_EXISTS,
                "; first close the import of what the peer had there before"};
    case CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
        return {UCS_ERR_ALREADY_EXISTS};
    case CUDA_ERROR_ILLEGAL_ADDRESS:
        return {UCS_ERR_IO_ERROR,
                "; a kernel has faulted, or a buffer was freed during a transfer"};
    default:
        return {UCS_ERR_IO_ERROR};
    }
}

Result failure(Status status, const char* text)
{
    thread_local std::array<char, 512> reason;
    std::snprintf(reason.data(), reason.size(), "%s", text);
    return {status, reason.data()};
}

} // namespace

void load_driver(const DeviceServices& services)
{
    write_log = services.log;
    void* library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        throw Error(UCS_ERR_NO_DEVICE, format("cannot load NVIDIA's driver: %s", dlerror()));
    }
#define WEFT_CUDA_BIND(name) bind(library, #name, driver.name);
    WEFT_CUDA_CALLS(WEFT_CUDA_BIND)
#undef WEFT_CUDA_BIND
}

Error driver_error(CUresult result, std::string_view action)
{
    const char* cause = nullptr;
    const char* name = nullptr;
    const bool is_known = driver.cuGetErrorString(result, &cause) == CUDA_SUCCESS &&
                          driver.cuGetErrorName(result, &name) == CUDA_SUCCESS;
    const Meaning meaning = meaning_of(result);
    return {meaning.status,
            "cannot " + std::string(action) + ": " +
                (is_known ? format("%s (%s)", cause, name) : format("CUDA error %d", result)) +
                meaning.remedy};
}

void warn_unless_done(CUresult result, std::string_view action) noexcept
{
    // An exiting process shuts the driver down, and that frees everything.
    if (result != CUDA_ERROR_DEINITIALIZED) {
        guarded_clean_up([&] { check(result, action); });
    }
}

void log(ucs_log_level_t level, const char* text)
{
    if (write_log != nullptr) {
        write_log(level, text);
    }
}

Result current_failure() noexcept
{
    try {
        throw;
    } catch (const Error& error) {
        return failure(error.status(), error.what());
    } catch (const std::bad_alloc&) {
        return {UCS_ERR_NO_MEMORY, "the CUDA module has run out of host memory"};
    } catch (const std::exception& error) {
        return failure(UCS_ERR_IO_ERROR, error.what());
    }
}

} // namespace weft::uct::cuda
