#include "uct/ze/loader.h"

#include "ucs/base/text.h"

namespace weft::uct::ze {

Loader loader;

namespace {

constexpr const char* is_lost =
    "the GPU has hung or faulted, perhaps on a buffer that was freed during a transfer";
constexpr const char* is_unsupported = "the driver does not support that";

/// Level Zero has no function that names a result.
constexpr kit::Meaning meanings[] = {
    {ZE_RESULT_ERROR_UNINITIALIZED, UCS_ERR_NO_DEVICE,
     "check that Intel's compute runtime is installed, and that this user may open /dev/dri",
     "no driver has found a GPU"},
    {ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY, UCS_ERR_NO_MEMORY, "", "the host is out of memory"},
    {ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, UCS_ERR_NO_MEMORY, "", "the GPU is out of memory"},
    {ZE_RESULT_ERROR_UNSUPPORTED_SIZE, UCS_ERR_NO_MEMORY, "",
     "that is more than the GPU gives in one allocation"},
    {ZE_RESULT_ERROR_DEVICE_LOST, UCS_ERR_IO_ERROR, "", is_lost},
    {ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET, UCS_ERR_IO_ERROR, "", is_lost},
    {ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, UCS_ERR_UNSUPPORTED, "", is_unsupported},
    {ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION, UCS_ERR_UNSUPPORTED, "", is_unsupported},
    {ZE_RESULT_ERROR_UNSUPPORTED_VERSION, UCS_ERR_UNSUPPORTED, "", is_unsupported},
    {ZE_RESULT_ERROR_INVALID_ARGUMENT, UCS_ERR_INVALID_PARAM, "",
     "the driver refused an argument"}};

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
    const kit::Meaning meaning = kit::meaning_of(result, meanings);
    const std::string cause = "cannot " + std::string(action) + ": " + meaning.cause;
    const std::string code = format(" (ze_result_t 0x%x)", static_cast<unsigned>(result));
    return *meaning.remedy != '\0' ? Error(meaning.status, cause, meaning.remedy + code)
                                   : Error(meaning.status, cause + code);
}

} // namespace weft::uct::ze
