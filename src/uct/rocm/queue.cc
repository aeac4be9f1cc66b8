#include "uct/rocm/queue.h"

#include "uct/gpu/kit/marked_queue.h"
#include "uct/rocm/runtime.h"

#include <sys/eventfd.h>

#include <memory>

namespace weft::uct::rocm {
namespace {

/// These fail only after a fault, which has been reported.
struct Destroy {
    void operator()(hipStream_t stream) const { ignore(hip.hipStreamDestroy(stream)); }
    void operator()(hipEvent_t event) const { ignore(hip.hipEventDestroy(event)); }
    static void ignore(hipError_t result) { static_cast<void>(clear_last_error(result)); }
};

using Stream = std::unique_ptr<ihipStream_t, Destroy>;
using Event = std::unique_ptr<ihipEvent_t, Destroy>;

Stream create_stream(const Place& place)
{
    const DeviceScope scope(place);
    hipStream_t stream = nullptr;
    check(hip.hipStreamCreateWithFlags(&stream, hipStreamNonBlocking), "create a HIP stream");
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

void write_eventfd(hipStream_t, hipError_t, void* descriptor)
{
    eventfd_write(static_cast<int>(address_of(descriptor)), 1);
}

class Queue final : public kit::MarkedQueue {
public:
    explicit Queue(const Place& place) : place_(place), stream_(create_stream(place)) {}

    Result signal_when_idle(int eventfd) override
    {
        return kit::guarded([&] {
            const DeviceScope scope(place_);
            check(hip.hipStreamAddCallback(stream_.get(), write_eventfd, pointer_to(eventfd), 0),
                  "ask HIP for a wake-up");
        });
    }

private:
    void start(std::span<const Copy> copies, std::size_t mark) override
    {
        const DeviceScope scope(place_);
        if (!marks_[mark]) {
            marks_[mark] = create_event();
        }
        for (const Copy& copy : copies) {
            check(hip.hipMemcpyAsync(pointer_to(copy.to), pointer_to(copy.from), copy.length,
                                     hipMemcpyDefault, stream_.get()),
                  "start a ROCm copy");
        }
        check(hip.hipEventRecord(marks_[mark].get(), stream_.get()), "record a HIP event");
    }

    // An event and a stream name their own GPU, so these two need not select it.
    bool has_passed(std::size_t mark) override
    {
        const hipError_t result = clear_last_error(hip.hipEventQuery(marks_[mark].get()));
        if (result != hipErrorNotReady) {
            check(result, "finish a ROCm copy");
        }
        return result == hipSuccess;
    }

    void drain() noexcept override { Destroy::ignore(hip.hipStreamSynchronize(stream_.get())); }

    Place place_;
    Stream stream_;
    std::array<Event, max_marks> marks_;
};

} // namespace

DeviceQueue* open_queue(const Place& place)
{
    return new Queue(place);
}

} // namespace weft::uct::rocm
