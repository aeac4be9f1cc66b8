// Where messages lie in a buffer, and what they contain when they are validated.
#pragma once

#include "tools/perf/memory.h"
#include "tools/perf/params.h"

namespace weft::perf {

/// The number of an iteration, counted from the first of the warm-up.
using Seq = std::uint64_t;

/// Bytes that depend on their offset, on the iteration and on `source`, which tells senders apart.
/// None is zero, and each differs from the one in its place in the iteration before.
class Pattern {
public:
    explicit Pattern(unsigned source) : source_(source) {}

    /// The result lasts until the next call.
    Bytes bytes(Seq seq, std::size_t length);
    /// The first bytes as a number. `length` is at most 8.
    std::uint64_t word(Seq seq, std::size_t length);

private:
    std::uint64_t source_;
    std::vector<std::uint64_t> words_;
};

/// Ends the run, saying where the two differ, unless they are equal.
void require_equal(const char* what, Seq seq, Bytes found, Bytes expected);

/// The places of messages in a buffer.
struct Geometry {
    struct Piece {
        std::size_t offset;
        std::size_t length;
    };

    /// The buffer that messages leave, or the one that the initiator of a one-sided test uses.
    static Geometry of_source(const Params& params);
    /// The buffer that messages reach, or the target of a one-sided test.
    static Geometry of_target(const Params& params);

    std::size_t slot(Seq seq) const { return seq & (slots - 1); }
    std::size_t offset(Seq seq) const { return slot(seq) * pitch; }
    std::size_t total() const { return slots * pitch; }

    BufferKind kind;
    std::vector<Piece> pieces; ///< Of one message, within its slot.
    std::size_t size;          ///< Of one message.
    std::size_t slots;
    std::size_t pitch;
};

/// Messages in memory. It has a geometry even at an end that has no such buffer.
class Buffer {
public:
    explicit Buffer(Geometry geometry) : geometry_(std::move(geometry)) {}

    /// Adopts geometry().total() bytes at `base`, and writes to every page of them so that none
    /// is first touched while the test is timed.
    void attach(void* base);

    /// Comes before the memory is freed.
    void detach() { memory_ = {}; }

    const Geometry& geometry() const { return geometry_; }
    std::byte* address(Seq seq) const { return memory_.address(geometry_.offset(seq)); }

    /// Writes part of a message, starting `position` bytes into it.
    void write(Seq seq, Bytes bytes, std::size_t position = 0) const;
    /// The result lasts until the next call.
    Bytes read(Seq seq);

    /// A message's last byte shows a peer that polls for it that the message has arrived.
    std::byte last_byte(Seq seq) const { return memory_.poll(last_offset(seq)); }
    void set_last_byte(Seq seq, std::byte value) const { memory_.set(last_offset(seq), value); }

private:
    std::size_t last_offset(Seq seq) const { return geometry_.offset(seq) + last_; }

    Geometry geometry_;
    Memory memory_;
    std::size_t last_ = 0;
    std::vector<std::byte> scratch_;
};

} // namespace weft::perf
