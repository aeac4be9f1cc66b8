#include "uct/cuda/cuda_copy/queue.h"

#include "ucs/sys/mapping.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/cuda_copy/pins.h"
#include "uct/cuda/cuda_copy/stream.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <optional>

namespace weft::uct::cuda {
namespace {

constexpr std::size_t min_gathered_count = 3;
constexpr std::size_t max_gathered_length = 4 * mib;

constexpr std::size_t ring_entries = 32768;
constexpr std::size_t max_launch_entries = ring_entries / 4;

bool suits_kernel(const Copy& copy)
{
    return copy.length <= max_gathered_length;
}

bool has_enough_for_kernel(std::span<const Copy> copies)
{
    std::size_t count = 0;
    return std::any_of(copies.begin(), copies.end(), [&](const Copy& copy) {
        return suits_kernel(copy) && ++count == min_gathered_count;
    });
}

/// Pinned memory for the kernel's lists, which it reads in place.
class ListRing : Pinned {
public:
    explicit ListRing(const Place& place) : place_(place) { pin(place_, bytes()); }
    ~ListRing()
    {
        guarded_clean_up([&] { unpin(place_, bytes()); });
    }

    /// The entries from a running count onwards, as far as one launch may take them.
    std::span<Copy> from(std::uint64_t count) const
    {
        const std::size_t index = count % ring_entries;
        return {pages_.as<Copy>() + index, std::min(max_launch_entries, ring_entries - index)};
    }

private:
    MutableBytes bytes() const { return {pages_.data(), pages_.size()}; }

    Place place_;
    Mapping pages_ = Mapping::of_zeros(ring_entries * sizeof(Copy));
};

// Unlike a host function, a callback also runs after a fault, so no sleeper misses the failure.
void CUDA_CB write_eventfd(CUstream, CUresult, void* descriptor)
{
    eventfd_write(static_cast<int>(address_of(descriptor)), 1);
}

class Queue final : public DeviceQueue, Pinned {
public:
    Queue(const Place& place, GatherKernels& kernels)
        : place_(place), kernels_(kernels), stream_(place)
    {}

    Result submit(std::span<const Copy> copies) override
    {
        return settled(guarded([&] { start(copies); }), 1);
    }

    Result poll(std::uint64_t& finished) override
    {
        const Result result = stream_.is_idle() ? Result{}
                                                : settled(guarded([&] {
                                                              const ContextScope scope(place_);
                                                              stream_.advance();
                                                          }),
                                                          0);
        finished = std::max(finished, stream_.reached().submissions);
        return result;
    }

    Result signal_when_idle(int eventfd) override
    {
        return guarded([&] {
            const ContextScope scope(place_);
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
        const ContextScope scope(place_);
        if (has_enough_for_kernel(copies) && prepare_kernel()) {
            gather(copies);
        } else {
            for (const Copy& copy : copies) {
                start_plain(copy);
            }
        }
        stream_.mark({given_.submissions + 1, given_.list_entries});
    }

    void start_plain(const Copy& copy)
    {
        if (copy.length != 0) {
            check(driver.cuMemcpyAsync(copy.to, copy.from, copy.length, stream_.get()),
                  "start a CUDA copy");
        }
    }

    bool prepare_kernel()
    {
        if (kernel_ == nullptr) {
            kernel_ = kernels_.in(place_);
        }
        if (kernel_ != nullptr && !ring_) {
            ring_.emplace(place_);
        }
        return kernel_ != nullptr;
    }

    void gather(std::span<const Copy> copies)
    {
        std::span<Copy> list = claim_list();
        std::size_t count = 0;
        for (const Copy& copy : copies) {
            if (!suits_kernel(copy)) {
                start_plain(copy);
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
        const std::span<Copy> list = ring_->from(given_.list_entries);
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

    Place place_;
    GatherKernels& kernels_;
    CUfunction kernel_ = nullptr;
    std::optional<ListRing> ring_;
    Stream stream_;
    Position given_;
};

} // namespace

DeviceQueue* open_queue(const Place& place, GatherKernels& kernels)
{
    const ContextScope scope(place);
    return new Queue(place, kernels);
}

} // namespace weft::uct::cuda
