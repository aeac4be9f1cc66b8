#include "uct/rocm/queue.h"

#include "ucs/os/spin.h"
#include "uct/gpu/kit/marked_queue.h"
#include "uct/rocm/pointer.h"
#include "uct/rocm/stream.h"

#include <sys/eventfd.h>

namespace weft::uct::rocm {
namespace {

void start_copy(const Copy& copy, const Stream& stream)
{
    check(hip.hipMemcpyAsync(pointer_to(copy.to), pointer_to(copy.from), copy.length,
                             hipMemcpyDefault, stream.get()),
          "start a ROCm copy");
}

void write_eventfd(hipStream_t, hipError_t, void* descriptor)
{
    eventfd_write(static_cast<int>(address_of(descriptor)), 1);
}

class Queue final : public kit::MarkedQueue {
public:
    explicit Queue(const GpuContext& context)
        : context_(context), stream_(create_stream(hipStreamNonBlocking, Priority::highest))
    {}

    Result signal_when_idle(int eventfd) override
    {
        return kit::guarded([&] {
            const DeviceScope scope(context_);
            check(hip.hipStreamAddCallback(stream_.get(), write_eventfd, pointer_to(eventfd), 0),
                  "ask HIP for a wake-up");
        });
    }

private:
    void start(std::span<const Copy> copies, std::size_t mark) override
    {
        const DeviceScope scope(context_);
        if (!marks_[mark]) {
            marks_[mark] = create_event();
        }
        for (const Copy& copy : copies) {
            kit::for_each_piece(copy, range_at,
                                [this](const Copy& piece) { start_copy(piece, stream_); });
        }
        record(marks_[mark], stream_);
    }

    // An event and a stream name their own GPU, so these two need not select it.
    bool has_completed(std::size_t mark) override
    {
        const RelaxedCaptureMode relaxed;
        return rocm::has_completed(marks_[mark]);
    }

    /// Any error but a refusal means that the GPU has stopped.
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

DeviceQueue* open_queue(const GpuContext& context)
{
    const DeviceScope scope(context);
    return new Queue(context);
}

} // namespace weft::uct::rocm
