#include "uct/ze/loader.h"

#include "ucs/base/text.h"

namespace weft::uct::ze {

Loader loader;

namespace {

struct Meaning {
    Status status;
    const char* text;
};

/// Level Zero has no function that names a result.
Meaning meaning_of(ze_result_t result)
{
    switch (result) {
    case ZE_RESULT_ERROR_UNINITIALIZED:
        return {UCS_ERR_NO_DEVICE, "no driver has found a GPU; check that Intel's compute runtime "
                                   "is installed, and that this user may open /dev/dri"};
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
        return {UCS_ERR_NO_MEMORY, "the host is out of memory"};
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
        return {UCS_ERR_NO_MEMORY, "the GPU is out of memory"};
    case ZE_RESULT_ERROR_UNSUPPORTED_SIZE:
        return {UCS_ERR_NO_MEMORY, "that is more than the GPU gives in one allocation"};
    case ZE_RESULT_ERROR_DEVICE_LOST:
    case ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET:
        return {UCS_ERR_IO_ERROR, "the GPU has hung or faulted, perhaps on a buffer that was freed "
                                  "during a transfer"};
    case ZE_RESULT_ERROR_UNSUPPORTED_FEATURE:
    case ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION:
    case ZE_RESULT_ERROR_UNSUPPORTED_VERSION:
        return {UCS_ERR_UNSUPPORTED, "the driver does not support that"};
    case ZE_RESULT_ERROR_INVALID_ARGUMENT:
        return {UCS_ERR_INVALID_PARAM, "the driver refused an argument"};
    default:
        return {UCS_ERR_IO_ERROR, "the driver failed"};
    }
}

} // namespace

void bind_loader()
{
    const auto library = kit::Library::open("libze_loader.so.1", "Level Zero's loader",
                                            "install the loader of Level Zero 1.0 or newer");
    Loader& calls = loader;
    WEFT_ZE_CALLS(WEFT_BIND_CALL)
}

Error driver_error(ze_result_t result, std::string_view action)
{
    const Meaning meaning = meaning_of(result);
    return {meaning.status, format("cannot %s: %s (ze_result_t 0x%x)", std::string(action).c_str(),
                                   meaning.text, static_cast<unsigned>(result))};
}

} // namespace weft::uct::ze
