#include "uct/cuda/cuda_copy/queue.h"

#include "ucs/os/spin.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/base/pointer.h"
#include "uct/cuda/cuda_copy/gather.h"
#include "uct/cuda/cuda_copy/pins.h"
#include "uct/gpu/kit/marked_queue.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

namespace weft::uct::cuda {
namespace {

// Single copies, kept on the copy engines.
//
// Processes that share a GPU take turns on its compute engine, and a change of turn costs 135 µs
// (H200, driver 580). The copy engines serve them all at once, in 7 µs for a short copy. Left to
// itself the driver uses the compute engine for up to 24 KiB from the host, and for any copy within
// a GPU, whatever the flags of cuMemcpyBatchAsync say.

constexpr std::size_t max_inlined_length = 24 * kib;

/// Within a GPU a copy of this much takes at most 20 µs by way of the host, and 8 or 143 directly.
constexpr std::size_t max_bounce_length = 64 * kib;

bool is_on_host(std::uint64_t address)
{
    return extent_at(address).is_host();
}

/// The driver gives a rectangle to a copy engine, unless it has only one row.
void start_two_rows(std::uint64_t to, std::uint64_t from, std::size_t width, CUstream stream)
{
    CUDA_MEMCPY2D rows{};
    rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    rows.srcDevice = from;
    rows.dstDevice = to;
    rows.WidthInBytes = rows.srcPitch = rows.dstPitch = width;
    rows.Height = 2;
    check(driver.cuMemcpy2DAsync_v2(&rows, stream), "start a CUDA copy");
}

/// An odd length takes a second rectangle, which repeats one byte. It needs two bytes at least.
void start_as_rows(const Copy& copy, CUstream stream)
{
    start_two_rows(copy.to, copy.from, copy.length / 2, stream);
    if (copy.length % 2 != 0) {
        start_two_rows(copy.to + copy.length - 2, copy.from + copy.length - 2, 1, stream);
    }
}

/// Whether the copy is faster as two, through a bounce buffer on the host.
bool deserves_bounce(const Copy& copy)
{
    if (copy.length < 2 || copy.length > max_bounce_length) {
        return false;
    }
    const Extent from = extent_at(copy.from);
    const Extent to = extent_at(copy.to);
    return !from.is_host() && !to.is_host() && from.ordinal == to.ordinal;
}

void start_copy(const Copy& copy, CUstream stream)
{
    if (copy.length >= 2 && copy.length <= max_inlined_length && is_on_host(copy.from)) {
        start_as_rows(copy, stream);
    } else if (copy.length != 0) {
        check(driver.cuMemcpyAsync(copy.to, copy.from, copy.length, stream), "start a CUDA copy");
    }
}

// Copies with an end in another of this process's contexts, to which the queue's has no access.
//
// A kernel that touched such memory would ruin the application's context, and cuMemcpyAsync finds
// none that is VMM memory. Peer access stays as the application has set it: its own call to enable
// it would fail if Weft had done so.

/// Finds the context through which to reach one end of each copy in a list. It keeps the last
/// answer for that list only, since the application may change peer access at any time.
class ContextFinder {
public:
    explicit ContextFinder(const GpuContext& context) : own_(handle_of(context)) {}

    CUcontext find(std::uint64_t address, std::size_t length)
    {
        for (std::uint64_t next = address; next < address + length; next = last_.end()) {
            if (!last_.covers(next, 1)) {
                last_ = extent_at(next);
                is_accessible_ = is_accessible(last_);
            }
            if (!is_accessible_) {
                return handle_of(classify(address, length).context);
            }
        }
        return own_;
    }

private:
    bool is_accessible(const Extent& extent) const
    {
        if (extent.kind == Kind::pageable) {
            throw Error(UCS_ERR_INVALID_ADDR,
                        "cannot start a CUDA copy: a buffer was freed during a transfer");
        }
        if (extent.kind == Kind::vmm) {
            return has_access(current_device(), extent);
        }
        CUdeviceptr for_kernels = 0;
        return extent.kind != Kind::plain || extent.context == own_ ||
               driver.cuPointerGetAttribute(&for_kernels, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                            extent.base) == CUDA_SUCCESS;
    }

    CUcontext own_;
    Extent last_;
    bool is_accessible_ = false;
};

/// Starts the copies that have such an end, and returns the rest, which it may store in `others`.
/// `context` must be current.
std::span<const Copy> start_peer_copies(const GpuContext& context, std::span<const Copy> copies,
                                        CUstream stream, std::vector<Copy>& others)
{
    if (!has_seen_several_contexts()) {
        return copies;
    }
    others.clear();
    ContextFinder targets(context);
    ContextFinder sources(context);
    for (const Copy& copy : copies) {
        CUcontext to = targets.find(copy.to, copy.length);
        CUcontext from = sources.find(copy.from, copy.length);
        if (to == context.handle && from == context.handle) {
            others.push_back(copy);
        } else {
            check(driver.cuMemcpyPeerAsync(copy.to, to, copy.from, from, copy.length, stream),
                  "start a copy between two CUDA contexts");
        }
    }
    return others;
}

// The queue.

/// When the gather kernel is faster. On an H200 a whole list costs 9 µs and 2 ns an entry, where
/// separate copies cost 3 µs each.
struct KernelRule {
    std::size_t min_count;
    std::size_t max_length; ///< Longer copies are started separately even so.
};

/// Within a GPU, separate copies need the compute engine too. They catch up at 16 MiB each.
constexpr KernelRule within_gpus{2, 16 * mib};

/// With the host, the kernel must save what a turn on the compute engine may cost (see above).
constexpr KernelRule with_host{48, mib};

/// The first copy tells whether the list involves the host. A wrong guess costs only time.
///
/// Beside another process's long kernel each separate copy waits about 1 ms for a turn, and so does
/// a whole list. So with the host, the separate copies that are `unfinished` count as this list's.
std::optional<KernelRule> rule_for(std::span<const Copy> copies, std::size_t unfinished)
{
    if (copies.empty() ||
        (copies.size() < within_gpus.min_count && unfinished + 1 < with_host.min_count)) {
        return std::nullopt;
    }
    const bool is_with_host = is_on_host(copies.front().from) || is_on_host(copies.front().to);
    const KernelRule rule = is_with_host ? with_host : within_gpus;
    std::size_t count = is_with_host ? unfinished : 0;
    for (const Copy& copy : copies) {
        if (copy.length <= rule.max_length && ++count >= rule.min_count) {
            return rule;
        }
    }
    return std::nullopt;
}

// The kernel reads its lists in place, from a ring in pinned memory.
constexpr std::size_t ring_entries = 32768;
constexpr std::size_t max_launch_entries = ring_entries / 4;

constexpr std::size_t max_marks = 256;

/// Running totals of what has been given to the stream.
struct Position {
    std::uint64_t list_entries = 0;
    std::uint64_t separate_copies = 0;
};

/// Events show how far the GPU has got. A word that the stream writes to host memory is only 0.4 µs
/// sooner (H200), and says nothing of a fault.
class Queue final : public kit::MarkedQueue {
public:
    /// At the highest priority, the gather kernel goes ahead of the application's queued blocks.
    explicit Queue(const GpuContext& context) : MarkedQueue(max_marks), context_(context)
    {
        int lowest = 0;
        int highest = 0;
        check(driver.cuCtxGetStreamPriorityRange(&lowest, &highest),
              "read CUDA's stream priorities");
        check(driver.cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, highest),
              "create a CUDA stream");
    }

    /// Unlike a host function, a callback also runs after a fault, which a sleeper must hear of.
    Result signal_when_idle(int eventfd) override
    {
        return guarded([&] {
            const ContextScope scope(context_);
            check(driver.cuStreamAddCallback(stream_, kit::write_eventfd, pointer_to(eventfd), 0),
                  "ask CUDA for a wake-up");
        });
    }

private:
    struct Mark {
        CUevent event = nullptr;
        Position position;
    };

    ~Queue() override
    {
        if (!is_alive(context_)) {
            return;
        }
        guarded_clean_up([&] {
            const ContextScope scope(context_);
            // These fail only after a fault, which has been reported and has ruined the context.
            for (const Mark& used : marks_) {
                if (used.event != nullptr) {
                    driver.cuEventDestroy_v2(used.event);
                }
            }
            driver.cuStreamDestroy_v2(stream_);
        });
    }

    void record(std::size_t slot) override
    {
        CUevent& event = marks_[slot].event;
        if (event == nullptr) {
            check(driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create a CUDA event");
        }
        check(driver.cuEventRecord(event, stream_), "record a CUDA event");
        marks_[slot].position = given_;
    }

    bool has_completed(std::size_t slot) override
    {
        const bool is_done = cuda::has_completed(marks_[slot].event, "finish a CUDA copy");
        reached_ = is_done ? marks_[slot].position : reached_;
        return is_done;
    }

    void advance() override
    {
        const ContextScope scope(context_);
        MarkedQueue::advance();
    }

    /// A stream names its own context. Any error but a capture's means that the GPU has stopped.
    void drain() noexcept override
    {
        const RelaxedCaptureMode relaxed;
        for (Backoff backoff;
             is_alive(context_) && is_capture_error(driver.cuStreamSynchronize(stream_));) {
            backoff.pause();
        }
        reached_ = given_;
    }

    void start(std::span<const Copy> copies) override
    {
        const ContextScope scope(context_);
        copies = start_peer_copies(context_, copies, stream_, direct_);
        const std::size_t unfinished = given_.separate_copies - reached_.separate_copies;
        if (const auto rule = rule_for(copies, unfinished); rule && prepare_kernel()) {
            gather(copies, rule->max_length);
        } else if (copies.size() == 1 && is_idle() && deserves_bounce(copies.front())) {
            // Bouncing gains latency and costs throughput, so a busy queue does not do it.
            start_bounce(copies.front());
        } else {
            for (const Copy& copy : copies) {
                start_copy(copy, stream_);
            }
            given_.separate_copies += copies.size();
        }
        mark();
    }

    void start_bounce(const Copy& copy)
    {
        if (!bounce_) {
            bounce_ = std::make_unique<PinnedPages>(context_, max_bounce_length);
        }
        const std::uint64_t buffer = address_of(bounce_->mapping().data());
        start_copy({buffer, copy.from, copy.length}, stream_);
        start_copy({copy.to, buffer, copy.length}, stream_);
    }

    bool prepare_kernel()
    {
        if (kernel_ == nullptr) {
            kernel_ = gather_kernel_in(context_);
        }
        if (kernel_ != nullptr && !ring_) {
            ring_ = std::make_unique<PinnedPages>(context_, ring_entries * sizeof(Copy));
        }
        return kernel_ != nullptr;
    }

    void gather(std::span<const Copy> copies, std::size_t max_length)
    {
        std::span<Copy> list = claim_list();
        std::size_t count = 0;
        for (const Copy& copy : copies) {
            if (copy.length > max_length) {
                start_copy(copy, stream_);
                continue;
            }
            for (std::uint64_t done = 0; done < copy.length; done += gather_piece) {
                if (count == list.size()) {
                    launch(list);
                    mark(false);
                    list = claim_list();
                    count = 0;
                }
                list[count++] = {copy.to + done, copy.from + done,
                                 std::min(copy.length - done, gather_piece)};
            }
        }
        launch(list.first(count));
    }

    /// Waits until no kernel is still to read the entries that it returns.
    std::span<Copy> claim_list()
    {
        const std::size_t index = given_.list_entries % ring_entries;
        const std::span<Copy> list(ring_->mapping().as<Copy>() + index,
                                   std::min(max_launch_entries, ring_entries - index));
        while (given_.list_entries + list.size() - reached_.list_entries > ring_entries) {
            wait_for_next_mark();
        }
        return list;
    }

    void launch(std::span<const Copy> list)
    {
        if (!list.empty()) {
            launch_gather(kernel_, list, stream_);
            given_.list_entries += list.size();
        }
    }

    GpuContext context_;
    CUfunction kernel_ = nullptr;
    std::unique_ptr<PinnedPages> ring_;
    std::unique_ptr<PinnedPages> bounce_;
    std::vector<Copy> direct_;
    CUstream stream_ = nullptr;
    std::array<Mark, max_marks> marks_;
    Position given_;
    Position reached_;
};

} // namespace

DeviceQueue* open_queue(const GpuContext& context)
{
    const ContextScope scope(context);
    return new Queue(context);
}

} // namespace weft::uct::cuda
