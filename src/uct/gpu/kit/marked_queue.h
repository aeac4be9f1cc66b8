// A queue for drivers that take one copy at a time, and that show their progress through events.
#pragma once

#include "ucs/base/non_movable.h"
#include "uct/gpu/kit/edge.h"

namespace weft::uct::kit {

/// Each submission ends in a mark. The marks' events are a ring that the vendor keeps.
class MarkedQueue : public DeviceQueue, NonMovable {
public:
    Result submit(std::span<const Copy> copies) final;
    Result poll(std::uint64_t& finished) final;
    void destroy() final;

protected:
    static constexpr std::size_t max_marks = 64;

    virtual ~MarkedQueue() = default;

    /// Starts the copies, and after them a mark with this index, whose last use has been passed.
    virtual void start(std::span<const Copy> copies, std::size_t mark) = 0;
    /// Throws if the GPU has failed.
    virtual bool has_completed(std::size_t mark) = 0;
    /// Waits until nothing is under way, whatever has failed.
    virtual void drain() noexcept = 0;

    bool is_idle() const { return finished_ == submitted_; }
    std::size_t last_mark() const { return (submitted_ - 1) % max_marks; }

private:
    void advance();
    Result settled(Result result);

    std::uint64_t submitted_ = 0;
    std::uint64_t finished_ = 0;
};

} // namespace weft::uct::kit
