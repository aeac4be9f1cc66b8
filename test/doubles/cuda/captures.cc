// Graph captures, as far as other calls can invalidate them. No graph is made.
#include "driver.h"

namespace weft::cuda_double {
namespace {

struct Capture {
    bool is_global;
    bool is_valid = true;
};

using Captures = std::map<CUstream, Capture>;

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

/// Ends the call with `result` if it conflicts with any capture, which it then invalidates.
void refuse_conflicts(const std::function<bool(CUstream, const Capture&)>& conflicts, int result)
{
    bool has_conflict = false;
    for (auto& [stream, capture] : the<Captures>()) {
        if (conflicts(stream, capture)) {
            capture.is_valid = false;
            has_conflict = true;
        }
    }
    require(!has_conflict, result);
}

bool captures_legacy_stream(CUstream stream)
{
    return stream->is_blocking && stream->context == current_context();
}

} // namespace

void refuse_in_global_capture()
{
    refuse_conflicts(
        [](CUstream, const Capture& capture) {
            return capture.is_global && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        },
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void refuse_in_any_capture(CUcontext context)
{
    refuse_conflicts([&](CUstream stream, const Capture&) { return stream->context == context; },
                     CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void refuse_in_blocking_capture()
{
    refuse_conflicts([](CUstream stream, const Capture&) { return captures_legacy_stream(stream); },
                     CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

} // namespace weft::cuda_double

using namespace weft::cuda_double;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode)
{
    return call([&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    return call(
        [&] { the<Captures>()[&usable(hStream)] = {mode == CU_STREAM_CAPTURE_MODE_GLOBAL}; });
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph* phGraph)
{
    return call([&] {
        *phGraph = nullptr;
        const auto capture = the<Captures>().extract(hStream);
        require(!capture.empty(), CUDA_ERROR_ILLEGAL_STATE);
        require(capture.mapped().is_valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    });
}

// Alone among the uses of the legacy stream, this one invalidates nothing.
CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus)
{
    return call([&] {
        for (const auto& [stream, capture] : the<Captures>())
            require(hStream != CU_STREAM_LEGACY || !captures_legacy_stream(stream),
                    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        *captureStatus = the<Captures>().contains(hStream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                           : CU_STREAM_CAPTURE_STATUS_NONE;
    });
}
