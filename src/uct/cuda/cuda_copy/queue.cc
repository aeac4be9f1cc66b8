#include "uct/cuda/cuda_copy/queue.h"

#include "uct/cuda/base/context.h"
#include "uct/cuda/cuda_copy/engines.h"
#include "uct/cuda/cuda_copy/peer_copies.h"
#include "uct/cuda/cuda_copy/pins.h"
#include "uct/cuda/cuda_copy/stream.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <memory>
#include <optional>

namespace weft::uct::cuda {
namespace {

/// When the kernel is the better way. On an H200 a whole list costs 9 µs and 2 ns an entry, where
/// separate copies cost 3 µs each.
struct KernelRule {
    std::size_t min_count;
    std::size_t max_length; ///< Longer copies are started separately even so.
};

/// Here separate copies need the compute engine too. They catch up at 16 MiB each.
constexpr KernelRule within_gpus{2, 16 * mib};

/// Here the kernel has to save what a turn on the compute engine may cost (see engines.h).
constexpr KernelRule with_host{48, mib};

/// The first copy stands for all. A wrong guess costs only time.
///
/// Beside another process's long kernel each separate copy waits about 1 ms for a turn, and so does
/// a whole list. So across the bus the separate copies that are `unfinished` count as this list's.
std::optional<KernelRule> rule_for(std::span<const Copy> copies, std::size_t unfinished)
{
    if (copies.empty() ||
        (copies.size() < within_gpus.min_count && unfinished + 1 < with_host.min_count)) {
        return std::nullopt;
    }
    const bool is_with_host = touches_host(copies.front());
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

// Unlike a host function, a callback also runs after a fault, so no sleeper misses the failure.
void CUDA_CB write_eventfd(CUstream, CUresult, void* descriptor)
{
    eventfd_write(static_cast<int>(address_of(descriptor)), 1);
}

class Queue final : public DeviceQueue, NonMovable {
public:
    Queue(const GpuContext& context, GatherKernels& kernels)
        : context_(context), kernels_(kernels), stream_(context)
    {}

    Result submit(std::span<const Copy> copies) override
    {
        return settled(guarded([&] { start(copies); }), 1);
    }

    Result poll(std::uint64_t& finished) override
    {
        const Result result = stream_.is_idle() ? Result{}
                                                : settled(guarded([&] {
                                                              const ContextScope scope(context_);
                                                              stream_.advance();
                                                          }),
                                                          0);
        finished = std::max(finished, stream_.reached().submissions);
        return result;
    }

    Result signal_when_idle(int eventfd) override
    {
        return guarded([&] {
            const ContextScope scope(context_);
            check(driver.cuStreamAddCallback(stream_.get(), write_eventfd, pointer_to(eventfd), 0),
                  "ask CUDA for a wake-up");
        });
    }

    void destroy() override
    {
        stream_.drain(given_);
        delete this;
    }

private:
    ~Queue() = default;

    /// After a failure no mark can be trusted to follow what was started, so it waits here instead.
    Result settled(Result result, std::uint64_t new_submissions)
    {
        given_.submissions += new_submissions;
        if (result.status != UCS_OK) {
            stream_.drain(given_);
        }
        return result;
    }

    void start(std::span<const Copy> copies)
    {
        const ContextScope scope(context_);
        copies = start_peer_copies(context_, copies, stream_.get(), direct_);
        const std::size_t unfinished = given_.separate_copies - stream_.reached().separate_copies;
        if (const auto rule = rule_for(copies, unfinished); rule && prepare_kernel()) {
            gather(copies, rule->max_length);
        } else if (copies.size() == 1 && stream_.is_idle() && deserves_bounce(copies.front())) {
            // Only on an idle queue, since a busy one is after throughput.
            start_bounce(copies.front());
        } else {
            for (const Copy& copy : copies) {
                start_copy(copy, stream_.get());
            }
            given_.separate_copies += copies.size();
        }
        stream_.mark({given_.submissions + 1, given_.list_entries, given_.separate_copies});
    }

    void start_bounce(const Copy& copy)
    {
        if (!bounce_) {
            bounce_ = std::make_unique<PinnedPages>(context_, max_bounce_length);
        }
        const std::uint64_t stop = address_of(bounce_->mapping().data());
        start_copy({stop, copy.from, copy.length}, stream_.get());
        start_copy({copy.to, stop, copy.length}, stream_.get());
    }

    bool prepare_kernel()
    {
        if (kernel_ == nullptr) {
            kernel_ = kernels_.in(context_);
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
                start_copy(copy, stream_.get());
                continue;
            }
            for (std::uint64_t done = 0; done < copy.length; done += gather_piece) {
                if (count == list.size()) {
                    launch(list);
                    stream_.mark(given_);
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
        while (given_.list_entries + list.size() - stream_.reached().list_entries > ring_entries) {
            stream_.wait_for_next();
        }
        return list;
    }

    void launch(std::span<const Copy> list)
    {
        if (!list.empty()) {
            launch_gather(kernel_, list, stream_.get());
            given_.list_entries += list.size();
        }
    }

    GpuContext context_;
    GatherKernels& kernels_;
    CUfunction kernel_ = nullptr;
    std::unique_ptr<PinnedPages> ring_;
    std::unique_ptr<PinnedPages> bounce_;
    std::vector<Copy> direct_;
    Stream stream_;
    Position given_;
};

} // namespace

DeviceQueue* open_queue(const GpuContext& context, GatherKernels& kernels)
{
    const ContextScope scope(context);
    return new Queue(context, kernels);
}

} // namespace weft::uct::cuda
