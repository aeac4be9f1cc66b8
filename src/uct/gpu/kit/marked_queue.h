// A queue for drivers that show their progress through events.
#pragma once

#include "ucs/base/non_movable.h"
#include "uct/gpu/kit/edge.h"

#include <sys/eventfd.h>

#include <vector>

namespace weft::uct::kit {

/// Each submission ends in a mark, which is a recorded event. The vendor keeps the events, in a
/// ring of `max_marks` slots.
class MarkedQueue : public DeviceQueue, NonMovable {
public:
    Result submit(std::span<const Copy> copies) final;
    Result poll(std::uint64_t& finished) final;
    void destroy() final;

protected:
    explicit MarkedQueue(std::size_t max_marks) : finished_at_(max_marks) {}
    virtual ~MarkedQueue() = default;

    /// Starts the copies, and then calls mark().
    virtual void start(std::span<const Copy> copies) = 0;
    /// Records the slot's event behind all that has been started. Its last use has completed.
    virtual void record(std::size_t slot) = 0;
    /// Throws if the GPU has failed.
    virtual bool has_completed(std::size_t slot) = 0;
    /// Waits until nothing is under way, whatever has failed.
    virtual void drain() noexcept = 0;
    /// Counts the marks that have completed. A vendor may wrap it, to select a context.
    virtual void advance();

    /// A submission may also have marks before its end, in order to wait for its own first copies.
    void mark(bool ends_submission = true);
    /// There must be a mark that has not completed.
    void wait_for_next_mark();

    bool is_idle() const { return completed_ == marked_; }
    std::size_t last_slot() const { return (marked_ - 1) % finished_at_.size(); }

private:
    Result drain_on_failure(Result result);

    std::uint64_t marked_ = 0;
    std::uint64_t completed_ = 0;
    std::uint64_t submitted_ = 0;
    std::uint64_t finished_ = 0;
    std::vector<std::uint64_t> finished_at_; ///< By slot: `finished_` once its mark has completed.
};

/// A stream callback of CUDA's or HIP's, whose argument is the eventfd.
template <class Stream, class DriverResult>
void write_eventfd(Stream /*stream*/, DriverResult /*result*/, void* descriptor)
{
    eventfd_write(static_cast<int>(address_of(descriptor)), 1);
}

} // namespace weft::uct::kit
