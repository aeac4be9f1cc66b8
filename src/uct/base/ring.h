// A queue of messages from one writer to one reader, in memory that they may share.
//
// A short message sits in one cache line with the word that announces it, so it crosses between
// cores in one transfer, and neither side needs an atomic read-modify-write. A longer one lies in
// an arena, to which that word points.
#pragma once

#include "uct/api/link.h"

#include <array>
#include <atomic>

namespace weft::uct {

/// What the two ends tell each other besides messages. All zeros to begin with.
struct RingSignals {
    alignas(2 * cache_line) std::atomic<std::uint64_t> consumed;
    alignas(2 * cache_line) std::atomic<bool> reader_sleeps;
    std::atomic<bool> writer_sleeps;
};

/// All zeros to begin with. The pages of `wide` stay untouched while messages are few and small.
struct RingMemory {
    static constexpr std::size_t slot_count = 256;

    struct alignas(cache_line) Slot {
        std::atomic<std::uint64_t> announcement;
        std::array<std::byte, cache_line - sizeof announcement> data;
    };

    std::array<Slot, slot_count> slots;
    std::array<std::byte, 8 * kib> narrow;
    std::array<std::byte, 512 * kib> wide;
};

/// The fields of Slot::announcement.
struct Announcement {
    std::uint64_t length : 24;
    std::uint64_t offset : 24; ///< From the start of the RingMemory.
    std::uint64_t id : 8;
    std::uint64_t lap : 8; ///< Tells a new message from that of the previous time round.

    static std::uint8_t lap_of(std::uint64_t sequence)
    {
        return static_cast<std::uint8_t>(sequence / RingMemory::slot_count + 1);
    }
};

class RingWriter {
public:
    RingWriter(RingMemory& memory, RingSignals& signals);

    bool has_slot_for(std::size_t length) const
    {
        return length <= sizeof(RingMemory::Slot::data) && !is_full();
    }

    /// Null if there is no room.
    std::byte* reserve(std::size_t length)
    {
        if (!has_slot_for(length)) [[unlikely]] {
            return reserve_slowly(length);
        }
        return reserved_ = slot().data.data();
    }

    void commit(MessageId id, std::size_t length)
    {
        constexpr std::uint64_t field = 0xffffff;
        const std::uint64_t offset = address_of(reserved_) - address_of(&memory_);
        const Announcement announcement{length & field, offset & field, id,
                                        Announcement::lap_of(written_)};
        slot().announcement.store(load<std::uint64_t>(&announcement), std::memory_order_release);
        ++written_;
    }

    /// Whether the reader has made room since the last reserve.
    bool has_reader_moved() const { return signals_.consumed.load() != consumed_; }

private:
    /// A circular allocator whose blocks are freed in order. Positions only grow.
    struct Arena {
        MutableBytes bytes;
        std::uint32_t head = 0;
        std::uint32_t tail = 0;

        std::byte* take(std::size_t length);
    };

    /// Where the arenas' heads stood after the message with some sequence number.
    struct Mark {
        std::uint32_t sequence;
        std::uint32_t narrow_head;
        std::uint32_t wide_head;
    };

    RingMemory::Slot& slot() { return memory_.slots[written_ % RingMemory::slot_count]; }
    bool is_full() const { return written_ - consumed_ >= RingMemory::slot_count; }
    std::byte* reserve_slowly(std::size_t length);
    std::byte* take_from_arenas(std::size_t length);
    void reclaim();

    RingMemory& memory_;
    RingSignals& signals_;
    std::byte* reserved_ = nullptr;
    std::uint64_t written_ = 0;
    std::uint64_t consumed_ = 0; ///< As last seen: looking costs a cache miss.
    std::uint64_t wide_until_ = 0;
    Arena narrow_;
    Arena wide_;
    std::uint32_t marks_made_ = 0;
    std::uint32_t marks_passed_ = 0;
    std::array<Mark, RingMemory::slot_count> marks_{};
};

class RingReader {
public:
    RingReader(RingMemory& memory, RingSignals& signals) : memory_(memory), signals_(signals) {}

    bool has_message() const { return is_new(front()); }

    /// The oldest announcement, which means nothing unless is_new().
    Announcement front() const
    {
        const std::uint64_t word = memory_.slots[read_ % RingMemory::slot_count].announcement.load(
            std::memory_order_acquire);
        return load<Announcement>(&word);
    }

    bool is_new(Announcement announcement) const
    {
        return announcement.lap == Announcement::lap_of(read_);
    }

    static bool is_sane(Announcement announcement)
    {
        return std::size_t{announcement.offset} + announcement.length <= sizeof(RingMemory);
    }

    Bytes data_of(Announcement announcement) const
    {
        return {reinterpret_cast<const std::byte*>(&memory_) + announcement.offset,
                announcement.length};
    }

    void pop() { signals_.consumed.store(++read_, std::memory_order_release); }

private:
    RingMemory& memory_;
    RingSignals& signals_;
    std::uint64_t read_ = 0;
};

} // namespace weft::uct
