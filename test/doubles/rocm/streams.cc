// The calls that make streams, give them work and capture them.
#include "doubles/rocm/runtime.h"

#include <array>
#include <atomic>
#include <utility>

using namespace weft::rocm_double;

/// Streams share these, and what holds one up holds up all later work of every stream on it.
struct HardwareQueue {
    std::vector<std::shared_ptr<bool>> waits;
};

struct ihipStream_t : Stream {
    HardwareQueue* hardware = nullptr;
    bool is_blocking = false;
};
struct ihipEvent_t : Event {};

namespace {

using Streams = Table<ihipStream_t>;
using Events = Table<ihipEvent_t>;

constexpr int high_priority = -1;
constexpr int low_priority = 1;

struct Scheduling {
    struct Pool {
        std::array<HardwareQueue, 4> queues;
        std::size_t uses = 0;
    };

    std::map<std::pair<const Context*, int>, Pool> by_priority;
    std::map<const Context*, ihipStream_t> null_streams;
};

struct Capture {
    hipStream_t stream = nullptr;
    bool is_ruined = false;
};

thread_local hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;

HardwareQueue* next_hardware_queue(const Context* context, int priority)
{
    Scheduling::Pool& pool = the<Scheduling>().by_priority[{context, priority}];
    return &pool.queues[pool.uses++ % pool.queues.size()];
}

ihipStream_t& null_stream(Context* context)
{
    ihipStream_t& stream = the<Scheduling>().null_streams[context];
    if (stream.context == nullptr) {
        stream.context = context;
        stream.hardware = next_hardware_queue(context, 0);
    }
    return stream;
}

hipStream_t new_stream(unsigned flags, int priority)
{
    hipStream_t stream = the<Streams>().add(current_context());
    stream->hardware =
        next_hardware_queue(stream->context, std::clamp(priority, high_priority, low_priority));
    stream->is_blocking = flags != hipStreamNonBlocking;
    return stream;
}

void hold_until(ihipStream_t& stream, std::function<bool()> is_ready)
{
    enqueue_wait(stream, std::move(is_ready));
    stream.hardware->waits.push_back(end_of(stream));
}

void follow(ihipStream_t& stream, Stream& earlier)
{
    if (!earlier.queue.empty())
        hold_until(stream, [end = end_of(earlier)] { return *end; });
}

/// Prepares a stream for more work. The null stream and blocking streams wait for each other.
ihipStream_t& ordered(ihipStream_t& stream)
{
    std::erase_if(stream.hardware->waits, [](const auto& is_over) { return *is_over; });
    for (const auto& is_over : stream.hardware->waits)
        enqueue_wait(stream, [is_over] { return *is_over; });
    if (stream.is_blocking)
        follow(stream, null_stream(stream.context));
    else if (&stream == &null_stream(stream.context))
        for (hipStream_t other : the<Streams>().live)
            if (other->is_blocking && other->context == stream.context)
                follow(stream, *other);
    return stream;
}

ihipStream_t& private_stream(hipStream_t stream)
{
    insist(stream != nullptr, "the null stream was used", hipErrorNotSupported);
    return the<Streams>().at(stream);
}

/// The real runtime would let work go to another GPU's stream, and set up the current one for it.
ihipStream_t& usable(hipStream_t stream)
{
    insist(private_stream(stream).context == current_context(),
           "work was given to a stream while another GPU was current");
    return ordered(*stream);
}

bool is_device_memory(const Range& range)
{
    return range.kind != Kind::managed && range.kind != Kind::pinned;
}

/// ROCm 6.1 checks a copy against the one mapping in which it begins.
Copy checked_copy(void* to, const void* from, std::size_t size, hipMemcpyKind kind)
{
    require(kind == hipMemcpyDefault, hipErrorInvalidMemcpyDirection);
    for (const std::uint64_t address : {address_of(to), address_of(from)})
        if (const Range* range = space().find(address); range && range->kind == Kind::mapped)
            require(size <= range->end() - address);
    return {address_of(to), address_of(from), size};
}

} // namespace

void weft::rocm_double::forbid_during_capture()
{
    if (the<Capture>().stream != nullptr && capture_mode != hipStreamCaptureModeRelaxed) {
        the<Capture>().is_ruined = true;
        throw Refusal{hipErrorStreamCaptureUnsupported};
    }
}

hipError_t hipDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority)
{
    return call([&] {
        *leastPriority = low_priority;
        *greatestPriority = high_priority;
    });
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags)
{
    return call([&] { *stream = new_stream(flags, 0); });
}

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int priority)
{
    return call([&] { *stream = new_stream(flags, priority); });
}

hipError_t hipStreamDestroy(hipStream_t stream)
{
    return call([&] { the<Streams>().remove(stream); });
}

hipError_t hipStreamSynchronize(hipStream_t stream)
{
    return call([&] {
        forbid_during_capture();
        wait_for(private_stream(stream));
        check_health(stream->context);
    });
}

hipError_t hipStreamQuery(hipStream_t stream)
{
    return call([&] {
        forbid_during_capture();
        check_health(private_stream(stream).context);
        require(stream->queue.empty(), hipErrorNotReady);
    });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags)
{
    return call([&] {
        require(flags == 0);
        ihipStream_t& waiting = usable(stream);
        if (const auto reached = the<Events>().at(event).reached; !*reached)
            hold_until(waiting, [reached] { return *reached; });
    });
}

hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t callback, void* userData,
                                unsigned flags)
{
    const auto work = [=](int fault) {
        callback(stream, static_cast<hipError_t>(fault), userData);
    };
    return call([&] {
        require(flags == 0);
        enqueue_callback(usable(stream), work, true);
    });
}

// It stands for a kernel that spins.
hipError_t hipStreamWaitValue32(hipStream_t stream, void* ptr, std::uint32_t value, unsigned flags,
                                std::uint32_t /*mask*/)
{
    return call([&] {
        require(flags == hipStreamWaitValueEq);
        hold_until(stream != nullptr ? usable(stream) : ordered(null_stream(current_context())),
                   [=] { return *static_cast<std::atomic<std::uint32_t>*>(ptr) == value; });
    });
}

// Copies and fills

hipError_t hipMemcpyAsync(void* dst, const void* src, size_t sizeBytes, hipMemcpyKind kind,
                          hipStream_t stream)
{
    return call([&] {
        if (private_stream(stream).is_blocking)
            offend("a copy was given to a stream that waits for the null stream");
        enqueue_copy(usable(stream), checked_copy(dst, src, sizeBytes, kind));
    });
}

// Within one GPU it returns at once.
hipError_t hipMemcpy(void* dst, const void* src, size_t sizeBytes, hipMemcpyKind kind)
{
    return call([&] {
        Stream& stream = ordered(null_stream(current_context()));
        enqueue_copy(stream, checked_copy(dst, src, sizeBytes, kind));
        if (!is_device_memory(range_around(address_of(dst))) ||
            !is_device_memory(range_around(address_of(src))))
            wait_for(stream);
    });
}

// From the start of device memory it returns at once.
hipError_t hipMemset(void* dst, int value, size_t sizeBytes)
{
    return call([&] {
        const Range& range = range_around(address_of(dst));
        require(sizeBytes <= range.end() - address_of(dst));
        const bool returns_early = is_device_memory(range) && range.base == address_of(dst);
        Stream& stream = ordered(null_stream(current_context()));
        enqueue(stream, [=, context = stream.context] {
            check_reach(context, Engine::kernel, address_of(dst), sizeBytes);
            std::memset(bytes_behind(address_of(dst)).data(), value, sizeBytes);
        });
        if (!returns_early)
            wait_for(stream);
    });
}

// Events

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags)
{
    return call([&] {
        if ((flags & hipEventReleaseToSystem) == 0)
            offend("an event was made after which the host need not see a copy's bytes");
        *event = the<Events>().add(current_context());
    });
}

hipError_t hipEventDestroy(hipEvent_t event)
{
    return call([&] { the<Events>().remove(event); });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream)
{
    return call([&] { the<Events>().in(current_context(), event).record(usable(stream)); });
}

hipError_t hipEventQuery(hipEvent_t event)
{
    return call([&] {
        forbid_during_capture();
        check_health(the<Events>().at(event).context);
        require(*event->reached, hipErrorNotReady);
    });
}

// Capture, in global mode and of no work

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode)
{
    return call([&] {
        require(mode == hipStreamCaptureModeGlobal && the<Capture>().stream == nullptr);
        the<Capture>() = {&private_stream(stream), false};
    });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* pGraph)
{
    return call([&] {
        require(the<Capture>().stream == stream);
        *pGraph = nullptr;
        require(!std::exchange(the<Capture>(), {}).is_ruined, hipErrorStreamCaptureInvalidated);
    });
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode)
{
    return call([&] { std::swap(*mode, capture_mode); });
}
