// One private stream, which does each submission by the route that it is told.
#pragma once

#include "uct/cuda/cuda_copy/kernels.h"
#include "uct/cuda/cuda_copy/pins.h"
#include "uct/cuda/cuda_copy/route.h"
#include "uct/gpu/kit/marked_queue.h"

#include <memory>

namespace weft::uct::cuda {

/// Events show how far the GPU has got. A word that the stream writes to host memory is only 0.4 µs
/// sooner (H200), and says nothing of a fault. The latest mark gets its event only when more work
/// follows it, since until then the stream itself tells, and sooner.
class Stream final : public kit::MarkedQueue {
public:
    struct Destroy {
        void operator()(Stream* stream) const { stream->destroy(); }
    };

    Stream(const GpuContext& context, const Kernels& kernels);

    /// As submit().
    Result submit_by(const Route& route, std::span<const Copy> copies);
    Result signal_when_idle(int eventfd) override;
    void drain() noexcept override;

    std::uint64_t submitted() const { return submissions_; }
    std::size_t unfinished_copies() const
    {
        return given_.separate_copies - reached_.separate_copies;
    }

    // For submissions with a ticket, which are named by that of their first launch.
    bool can_give_tickets() const { return slot_ != recall_slots; }
    std::uint64_t latest_ticket() const { return first_ticket_; }
    /// False may be out of date.
    bool has_started(std::uint64_t ticket) const { return words().hint >= ticket; }
    /// If it returns true, no launch from `oldest` on will copy anything. Otherwise some may. It
    /// waits for `helper`, which must have no work for the SMs.
    bool recall(std::uint64_t oldest, Stream& helper);

private:
    static constexpr std::size_t max_marks = 256;

    /// Running totals of what has been given to the stream.
    struct Position {
        std::uint64_t list_entries = 0;
        std::uint64_t separate_copies = 0;
    };
    struct Mark {
        CUevent event = nullptr;
        Position position;
    };

    /// In pinned memory.
    struct TicketWords {
        std::atomic<std::uint64_t> hint;
        std::uint64_t started; ///< As a recall has read it from the device.
    };

    ~Stream() override;

    void start(std::span<const Copy> copies) override;
    void record(std::size_t slot) override;
    bool has_completed(std::size_t slot) override;
    void advance() override;

    static CUevent event_of(Mark& mark);
    void record_latest();
    void start_bounce(const Copy& copy);
    void pin_ring();
    TicketWords& words() const;
    Ticket next_ticket();
    void gather(std::span<const Copy> copies);
    std::span<Copy> claim_list();
    void launch(std::span<const Copy> list);

    GpuContext context_;
    const Kernels& kernels_;
    Route route_; ///< Of the submission that is being made.
    std::unique_ptr<PinnedPages> ring_;
    std::unique_ptr<PinnedPages> bounce_;
    std::vector<Copy> direct_;
    CUstream stream_ = nullptr;
    std::array<Mark, max_marks> marks_;
    Mark* unrecorded_ = nullptr;
    std::uint64_t submissions_ = 0;
    Position given_;
    Position reached_;
    std::uint32_t slot_ = recall_slots;
    std::uint64_t first_ticket_ = 0;
    std::uint64_t last_ticket_ = 0;
};

} // namespace weft::uct::cuda
