#include "uct/cuda/cuda_copy/stream.h"

#include "ucs/os/spin.h"
#include "uct/cuda/base/context.h"
#include "uct/cuda/cuda_copy/copies.h"
#include "uct/cuda/cuda_copy/stream_words.h"

#include <algorithm>
#include <numeric>

namespace weft::uct::cuda {
namespace {

// The kernel reads its lists in place, from a ring in pinned memory. It holds several requests for
// a whole KV cache, so that the GPU never waits for the host. The TicketWords follow it.
constexpr std::size_t ring_entries = 131072;
constexpr std::size_t max_launch_entries = 16384;

constinit std::array<std::atomic<bool>, recall_slots> is_slot_taken{};
constinit std::atomic<std::uint64_t> tickets_given = 0;

/// Pieces grow with a list of gigabytes, which would otherwise fill the ring.
std::uint64_t piece_length_for(std::span<const Copy> copies, std::size_t max_length)
{
    const std::uint64_t total = std::accumulate(
        copies.begin(), copies.end(), std::uint64_t{0}, [&](std::uint64_t sum, const Copy& copy) {
            return sum + (copy.length <= max_length ? copy.length : 0);
        });
    return gather_piece * (1 + total / (gather_piece * ring_entries / 4));
}

} // namespace

Stream::Stream(const GpuContext& context, const Kernels& kernels)
    : MarkedQueue(max_marks), context_(context), kernels_(kernels)
{
    const ContextScope scope(context);
    stream_ = create_urgent_stream();
    if (supports(current_device(), CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS)) {
        for (slot_ = 0; slot_ < recall_slots && is_slot_taken[slot_].exchange(true);) {
            ++slot_;
        }
    }
}

Stream::~Stream()
{
    if (can_give_tickets()) {
        is_slot_taken[slot_] = false;
    }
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

Result Stream::submit_by(const Route& route, std::span<const Copy> copies)
{
    route_ = route;
    first_ticket_ = 0;
    ++submissions_;
    return submit(copies);
}

/// Unlike a host function, a callback also runs after a fault, which a sleeper must hear of.
Result Stream::signal_when_idle(int eventfd)
{
    return guarded([&] {
        const ContextScope scope(context_);
        record_latest();
        check(driver.cuStreamAddCallback(stream_, kit::write_eventfd, pointer_to(eventfd), 0),
              "ask CUDA for a wake-up");
    });
}

CUevent Stream::event_of(Mark& mark)
{
    if (mark.event == nullptr) {
        check(driver.cuEventCreate(&mark.event, CU_EVENT_DISABLE_TIMING), "create a CUDA event");
    }
    return mark.event;
}

void Stream::record(std::size_t slot)
{
    marks_[slot].position = given_;
    unrecorded_ = &marks_[slot];
}

void Stream::record_latest()
{
    if (Mark* latest = std::exchange(unrecorded_, nullptr)) {
        check(driver.cuEventRecord(event_of(*latest), stream_), "record a CUDA event");
    }
}

bool Stream::has_completed(std::size_t slot)
{
    const Mark& mark = marks_[slot];
    constexpr std::string_view action = "finish a CUDA copy";
    if (&mark == unrecorded_ ? !cuda::has_completed(stream_, action)
                             : !cuda::has_completed(mark.event, action)) {
        return false;
    }
    unrecorded_ = &mark == unrecorded_ ? nullptr : unrecorded_;
    reached_ = mark.position;
    return true;
}

void Stream::advance()
{
    const ContextScope scope(context_);
    MarkedQueue::advance();
}

/// A stream names its own context. Any error but a capture's means that the GPU has stopped.
void Stream::drain() noexcept
{
    const RelaxedCaptureMode relaxed;
    for (Backoff backoff;
         is_alive(context_) && is_capture_error(driver.cuStreamSynchronize(stream_));) {
        backoff.pause();
    }
    reached_ = given_;
    unrecorded_ = nullptr;
}

void Stream::start(std::span<const Copy> copies)
{
    const ContextScope scope(context_);
    record_latest();
    if (!route_.has_ticket) {
        copies = start_peer_copies(context_, copies, stream_, direct_);
    }
    if (route_.max_gathered != 0) {
        gather(copies);
    } else if (route_.bounces && !copies.empty()) {
        start_bounce(copies.front());
    } else if (route_.is_batch) {
        start_batch(copies, stream_);
    } else {
        for (const Copy& copy : copies) {
            start_copy(copy, stream_);
        }
        given_.separate_copies += copies.size();
    }
    mark();
}

void Stream::start_bounce(const Copy& copy)
{
    if (!bounce_) {
        bounce_ = std::make_unique<PinnedPages>(context_, max_bounce_length);
    }
    const std::uint64_t buffer = address_of(bounce_->mapping().data());
    start_copy({buffer, copy.from, copy.length}, stream_);
    start_copy({copy.to, buffer, copy.length}, stream_);
}

void Stream::pin_ring()
{
    if (!ring_) {
        ring_ = std::make_unique<PinnedPages>(context_, ring_entries * sizeof(Copy) + page_size());
    }
}

Stream::TicketWords& Stream::words() const
{
    return *reinterpret_cast<TicketWords*>(ring_->mapping().as<Copy>() + ring_entries);
}

void Stream::gather(std::span<const Copy> copies)
{
    pin_ring();
    const std::uint64_t piece = piece_length_for(copies, route_.max_gathered);
    if (copies.size() == 1 && copies.front().length <= route_.max_gathered) {
        return kernels_.gather(copies.front(), piece, next_ticket(), stream_);
    }
    std::span<Copy> list = claim_list();
    std::size_t count = 0;
    for (const Copy& copy : copies) {
        if (copy.length > route_.max_gathered) {
            start_copy(copy, stream_);
            continue;
        }
        for (std::uint64_t done = 0; done < copy.length; done += piece) {
            if (count == list.size()) {
                launch(list);
                mark(false);
                record_latest();
                list = claim_list();
                count = 0;
            }
            list[count++] = {copy.to + done, copy.from + done, std::min(copy.length - done, piece)};
        }
    }
    launch(list.first(count));
}

/// Waits until no kernel is still to read the entries that it returns.
std::span<Copy> Stream::claim_list()
{
    const std::size_t index = given_.list_entries % ring_entries;
    const std::span<Copy> list(ring_->mapping().as<Copy>() + index,
                               std::min(max_launch_entries, ring_entries - index));
    while (given_.list_entries + list.size() - reached_.list_entries > ring_entries) {
        wait_for_next_mark();
    }
    return list;
}

void Stream::launch(std::span<const Copy> list)
{
    if (list.empty()) {
        return;
    }
    kernels_.gather(list, next_ticket(), stream_);
    given_.list_entries += list.size();
}

Ticket Stream::next_ticket()
{
    if (!route_.has_ticket) {
        return {};
    }
    last_ticket_ = ++tickets_given;
    first_ticket_ = first_ticket_ != 0 ? first_ticket_ : last_ticket_;
    return {last_ticket_, slot_, &words().hint};
}

bool Stream::recall(std::uint64_t oldest, Stream& helper)
{
    const ContextScope scope(context_);
    const std::uint64_t on_device = kernels_.words_of(slot_);
    helper.record_latest();
    enqueue_steps(helper.stream_,
                  write_word(on_device + offsetof(RecallWords, recalled), last_ticket_));
    check(driver.cuMemcpyAsync(address_of(&words().started),
                               on_device + offsetof(RecallWords, started), sizeof(std::uint64_t),
                               helper.stream_),
          "recall a CUDA copy");
    for (Backoff backoff; !cuda::has_completed(helper.stream_, "recall a CUDA copy");) {
        backoff.pause();
    }
    return words().started < oldest;
}

} // namespace weft::uct::cuda
