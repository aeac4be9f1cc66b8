#include "uct/rocm/stream.h"

namespace weft::uct::rocm {
namespace {

bool means_finished(hipError_t answer)
{
    if (clear_last_error(answer) != hipErrorNotReady && !is_capture_error(answer)) {
        check(answer, "finish a ROCm copy");
    }
    return answer == hipSuccess;
}

} // namespace

void Destroy::operator()(hipStream_t stream) const
{
    static_cast<void>(clear_last_error(hip.hipStreamDestroy(stream)));
}

void Destroy::operator()(hipEvent_t event) const
{
    static_cast<void>(clear_last_error(hip.hipEventDestroy(event)));
}

Stream create_stream(unsigned flags, Priority priority)
{
    int lowest = 0;
    int highest = 0;
    check(hip.hipDeviceGetStreamPriorityRange(&lowest, &highest), "read HIP's stream priorities");
    hipStream_t stream = nullptr;
    check(hip.hipStreamCreateWithPriority(&stream, flags,
                                          priority == Priority::highest ? highest : lowest),
          "create a HIP stream");
    return Stream(stream);
}

/// Without the release to the system, the host and other GPUs might not yet see the bytes.
Event create_event()
{
    hipEvent_t event = nullptr;
    check(hip.hipEventCreateWithFlags(&event, hipEventDisableTiming | hipEventReleaseToSystem),
          "create a HIP event");
    return Event(event);
}

void record(const Event& event, const Stream& stream)
{
    check(hip.hipEventRecord(event.get(), stream.get()), "record a HIP event");
}

bool has_completed(const Event& event)
{
    return means_finished(hip.hipEventQuery(event.get()));
}

bool is_idle(const Stream& stream)
{
    return means_finished(hip.hipStreamQuery(stream.get()));
}

} // namespace weft::uct::rocm
