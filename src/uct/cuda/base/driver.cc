#include "uct/cuda/base/driver.h"

#include "ucs/base/text.h"

namespace weft::uct::cuda {

Driver driver;

namespace {

constexpr kit::Meaning meanings[] = {
    {CUDA_ERROR_OUT_OF_MEMORY, UCS_ERR_NO_MEMORY},
    {CUDA_ERROR_INVALID_VALUE, UCS_ERR_INVALID_PARAM},
    {CUDA_ERROR_NO_DEVICE, UCS_ERR_NO_DEVICE, "check nvidia-smi and CUDA_VISIBLE_DEVICES"},
    {CUDA_ERROR_STUB_LIBRARY, UCS_ERR_NO_DEVICE,
     "take the toolkit's stubs directory out of LD_LIBRARY_PATH"},
    {CUDA_ERROR_NOT_SUPPORTED, UCS_ERR_UNSUPPORTED},
    {CUDA_ERROR_NOT_PERMITTED, UCS_ERR_UNSUPPORTED},
    {CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, UCS_ERR_UNREACHABLE},
    {CUDA_ERROR_ALREADY_MAPPED, UCS_ERR_ALREADY_EXISTS,
     "first close the import of what the peer had there before"},
    {CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, UCS_ERR_ALREADY_EXISTS},
    {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, UCS_ERR_BUSY,
     "do this before or after capturing a graph"},
    {CUDA_ERROR_ILLEGAL_ADDRESS, UCS_ERR_IO_ERROR,
     "a kernel has faulted, or a buffer was freed during a transfer"}};

bool says_completed(CUresult answer, std::string_view action)
{
    if (answer == CUDA_ERROR_NOT_READY || is_capture_error(answer)) {
        return false;
    }
    check(answer, action);
    return true;
}

} // namespace

void load_driver()
{
    const auto library = kit::Library::open("libcuda.so.1", "NVIDIA's driver",
                                            "install a driver for CUDA 12.0 or newer");
    Driver& calls = driver;
    WEFT_CUDA_CALLS(WEFT_BIND_CALL)
    WEFT_BIND_CALL(cuStreamGetCaptureInfo_v2)
    library.bind("cuCtxSetFlags", driver.cuCtxSetFlags, false);
    library.bind("cuCtxRecordEvent", driver.cuCtxRecordEvent, false);
    library.bind("cuMemcpyBatchAsync", driver.memcpy_batch, false);
}

Error driver_error(CUresult result, std::string_view action)
{
    const char* cause = nullptr;
    const char* name = nullptr;
    const bool is_known = driver.cuGetErrorString(result, &cause) == CUDA_SUCCESS &&
                          driver.cuGetErrorName(result, &name) == CUDA_SUCCESS;
    const kit::Meaning meaning = kit::meaning_of(result, meanings);
    return {meaning.status,
            "cannot " + std::string(action) + ": " +
                (is_known ? format("%s (%s)", cause, name) : format("CUDA error %d", result)),
            meaning.remedy};
}

bool is_capture_error(CUresult result)
{
    return result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
           result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
}

bool has_completed(CUevent event, std::string_view action)
{
    return says_completed(driver.cuEventQuery(event), action);
}

bool has_completed(CUstream stream, std::string_view action)
{
    return says_completed(driver.cuStreamQuery(stream), action);
}

void warn_on_failure(CUresult result, std::string_view action) noexcept
{
    // An exiting process shuts the driver down, and that frees everything.
    if (result != CUDA_ERROR_DEINITIALIZED) {
        guarded_clean_up([&] { check(result, action); });
    }
}

} // namespace weft::uct::cuda
