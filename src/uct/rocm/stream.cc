#include "uct/rocm/stream.h"

#include "ucs/os/spin.h"
#include "uct/gpu/kit/marked_queue.h"
#include "uct/rocm/pointer.h"

namespace weft::uct::rocm {
namespace {

bool means_finished(hipError_t answer)
{
    if (clear_last_error(answer) != hipErrorNotReady && !is_capture_error(answer)) {
        check(answer, "finish a ROCm copy");
    }
    return answer == hipSuccess;
}

constexpr std::size_t max_marks = 64;

void start_copy(const Copy& copy, const Stream& stream)
{
    check(hip.hipMemcpyAsync(pointer_to(copy.to), pointer_to(copy.from), copy.length,
                             hipMemcpyDefault, stream.get()),
          "start a ROCm copy");
}

class Queue final : public kit::MarkedQueue {
public:
    explicit Queue(const GpuContext& context)
        : MarkedQueue(max_marks), context_(context),
          stream_(create_stream(hipStreamNonBlocking, Priority::highest))
    {}

    Result signal_when_idle(int eventfd) override
    {
        return kit::guarded([&] {
            const DeviceScope scope(context_);
            check(
                hip.hipStreamAddCallback(stream_.get(), kit::write_eventfd, pointer_to(eventfd), 0),
                "ask HIP for a wake-up");
        });
    }

private:
    void start(std::span<const Copy> copies) override
    {
        const DeviceScope scope(context_);
        for (const Copy& copy : copies) {
            kit::for_each_piece(copy, range_at,
                                [this](const Copy& piece) { start_copy(piece, stream_); });
        }
        mark();
    }

    void record(std::size_t slot) override
    {
        if (!marks_[slot]) {
            marks_[slot] = create_event();
        }
        rocm::record(marks_[slot], stream_);
    }

    // An event and a stream name their own GPU, so these two need not select it.
    bool has_completed(std::size_t slot) override
    {
        const RelaxedCaptureMode relaxed;
        return rocm::has_completed(marks_[slot]);
    }

    /// Any error but a capture's means that the GPU has stopped.
    void drain() noexcept override
    {
        const RelaxedCaptureMode relaxed;
        for (Backoff backoff;
             is_capture_error(clear_last_error(hip.hipStreamSynchronize(stream_.get())));) {
            backoff.pause();
        }
    }

    GpuContext context_;
    Stream stream_;
    std::array<Event, max_marks> marks_;
};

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

DeviceQueue* open_queue(const GpuContext& context)
{
    const DeviceScope scope(context);
    return new Queue(context);
}

} // namespace weft::uct::rocm
