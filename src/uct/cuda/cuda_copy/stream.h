// A private stream, and how far the GPU has got along it. Events tell that: a word that the stream
// writes to host memory is only 0.4 µs sooner (H200), and says nothing of a fault.
#pragma once

#include "ucs/base/non_movable.h"
#include "uct/cuda/base/driver.h"

namespace weft::uct::cuda {

/// Running totals of what has been given to a stream.
struct Position {
    std::uint64_t submissions = 0;
    std::uint64_t list_entries = 0;
    std::uint64_t separate_copies = 0;
};

/// Its context must be current in every call but the destructor and those that say otherwise.
class Stream : NonMovable {
public:
    explicit Stream(const GpuContext& context);
    ~Stream();

    CUstream get() const { return stream_; }

    /// Makes reached() become `position` once all that is in the stream has finished.
    void mark(Position position);

    /// Looks for marks that have been passed. It throws if the GPU has failed.
    void advance();

    /// Waits for one more mark to be passed. There must be one to wait for.
    void wait_for_next();

    /// Waits until nothing is under way, whatever has failed, and takes that to be `position`.
    /// It needs no context.
    void drain(Position position) noexcept;

    bool is_idle() const { return passed_ == marked_; }
    const Position& reached() const { return reached_; }

private:
    struct Mark {
        CUevent event = nullptr;
        Position position;
    };

    Mark& mark_at(std::uint64_t count) { return marks_[count % marks_.size()]; }

    GpuContext context_;
    CUstream stream_ = nullptr;
    std::array<Mark, 256> marks_;
    std::uint64_t marked_ = 0;
    std::uint64_t passed_ = 0;
    Position reached_;
};

} // namespace weft::uct::cuda
