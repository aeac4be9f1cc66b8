// A queue of messages from one writer to one reader, in memory that they may share.
//
// A short message sits in one cache line with the word that announces it, so it crosses between
// cores in one transfer, and neither side needs an atomic read-modify-write. Transfers of lines
// bound the rate of a burst, so a line has two slots, and only a message that needs both takes
// both. A longer one lies in an arena, to which its word points.
#pragma once

#include "ucs/base/quota.h"
#include "uct/api/link.h"
#include "uct/base/send_pool.h"

#include <array>
#include <atomic>
#include <utility>

namespace weft::uct {

/// Whether a reader has mapped the SendPool that its writer has offered.
enum class PoolAnswer : std::uint8_t { none, mapped, failed };

/// What the two ends tell each other besides messages. All zeros to begin with.
struct RingSignals {
    /// Both ends count from the value that it has when they are made.
    alignas(2 * cache_line) std::atomic<std::uint64_t> consumed;
    alignas(2 * cache_line) std::atomic<bool> reader_sleeps;
    std::atomic<bool> writer_sleeps;
    std::atomic<int> readers_cpu;             ///< One more than that on which it last waited, or 0.
    std::atomic<std::uint32_t> readers_turns; ///< Grows while it waits on its writer's core.
    std::atomic<PoolAnswer> pool_answer;
    std::atomic<bool> reader_has_closed;
    std::atomic<bool> reader_has_left; ///< Not even a callback is still reading a message.
};

/// All zeros to begin with. The pages of `wide` stay untouched while messages are few and small,
/// and those of `deep` unless the ring is one of the process's busiest.
struct RingMemory {
    static constexpr std::size_t slot_count = 512;

    struct alignas(cache_line / 2) Slot {
        std::atomic<std::uint64_t> announcement;
        std::array<std::byte, cache_line / 2 - sizeof announcement> data;
    };

    static constexpr std::size_t max_in_slot = sizeof(Slot::data);
    static constexpr std::size_t max_in_line = max_in_slot + sizeof(Slot);

    alignas(cache_line) std::array<Slot, slot_count> slots;
    std::array<std::byte, 8 * kib> narrow;
    std::array<std::byte, 256 * kib> wide;
    /// Writing a line that is still in the reader's own cache costs about three times as much as
    /// one that has left it. This is long enough for lines to have left before they are used again.
    std::array<std::byte, 2 * mib> deep;
};

/// The fields of Slot::announcement.
struct Announcement {
    /// The offsets from here on are those of the writer's SendPool.
    static constexpr std::size_t pool_base = 8 * mib;

    std::uint64_t length : 24;
    /// From the start of the RingMemory. With 0 there is no message: it only skips a slot, or with
    /// an ID it is a doorbell.
    std::uint64_t offset : 24;
    std::uint64_t id : 8;
    std::uint64_t lap : 8; ///< Tells a new message from that of the previous time round.

    bool fills_line() const
    {
        return length > RingMemory::max_in_slot && offset < sizeof(RingMemory::slots);
    }

    static std::uint8_t lap_of(std::uint64_t sequence)
    {
        return static_cast<std::uint8_t>(sequence / RingMemory::slot_count + 1);
    }
};

class RingWriter : NonMovable {
public:
    RingWriter(RingMemory& memory, RingSignals& signals);

    bool has_slot_for(std::size_t length) const
    {
        return length <= RingMemory::max_in_line && !is_full();
    }

    /// After has_slot_for, a message can be written here and then announced.
    [[gnu::always_inline]] std::byte* slot_for(std::size_t length)
    {
        if (length > RingMemory::max_in_slot && written_ % 2 != 0) [[unlikely]] {
            publish({0, 0, 0, Announcement::lap_of(written_)}, 1);
        }
        return reinterpret_cast<std::byte*>(&memory_) +
               written_ % RingMemory::slot_count * sizeof(RingMemory::Slot) + sizeof(Announcement);
    }

    /// Of a place in the ring's own memory, or in either that or the pool.
    std::size_t offset_of(const std::byte* data) const
    {
        return address_of(data) - address_of(&memory_);
    }
    std::size_t any_offset_of(const std::byte* data) const
    {
        return offset_of(data) < sizeof memory_ ? offset_of(data)
                                                : Announcement::pool_base + pool_->offset_of(data);
    }

    [[gnu::always_inline]] void announce(std::size_t offset, MessageId id, std::size_t length)
    {
        constexpr std::uint64_t field = 0xffffff;
        const Announcement announcement{length & field, offset & field, id,
                                        Announcement::lap_of(written_)};
        if (announcement.fills_line()) {
            return publish(announcement, 2);
        }
        // The line's second word may hold an old payload, which must not look like a new message.
        const Announcement old{0, 0, 0, static_cast<std::uint8_t>(announcement.lap - 1)};
        word_of(written_ | 1).store(load<std::uint64_t>(&old), std::memory_order_relaxed);
        publish(announcement, 1);
    }

    bool has_run_for(std::size_t length) const
    {
        return length > RingMemory::max_in_line &&
               length <= static_cast<std::size_t>(run_end_ - run_) && !is_full();
    }

    /// As slot_for. Ending on a line aligns a payload of a round size, whatever header precedes it.
    [[gnu::always_inline]] std::byte* carve(std::size_t length)
    {
        run_ += round_up(length, cache_line);
        return run_ - round_up(length, 8);
    }

    /// A slot, a part of the run, or else new room. Null if there is none.
    std::byte* room_for(std::size_t length)
    {
        return has_slot_for(length)  ? slot_for(length)
               : has_run_for(length) ? carve(length)
                                     : find_room(length);
    }

    /// Whether a message needs more than the ring's always resident memory.
    bool is_long(std::size_t length) const
    {
        return length > max_narrow_message || (length > RingMemory::max_in_line && is_streaming());
    }

    /// While an offer of the pool is open, long messages take little of the ring's own memory.
    void set_frugal(bool is_frugal) { is_frugal_ = is_frugal; }
    /// Long messages go to the pool from now on, for as long as it has room.
    void use_pool(SendPool& pool, SendPool::Pins& pins) { pool_ = &pool, pins_ = &pins; }
    /// As SendPool::store, for the next message. Null if it is to go elsewhere.
    const std::byte* store_in_pool(Bytes header, Bytes payload)
    {
        return pool_ != nullptr && payload.size() > max_narrow_message && !is_full()
                   ? pool_->store(header, payload, *pins_, written_ + 1)
                   : nullptr;
    }

    /// Prefetches the room of the next message, if it is about this long and not in a slot.
    void prepare_for(std::size_t length);

    /// It grows with each message.
    std::uint64_t count() const { return written_; }

    /// There is no slot from now on.
    void close() { slots_until_ = 0; }

    /// Gives back the pages of the large arenas, if nothing has used them since the previous call.
    void trim();

    /// Whether the reader has made room since the last reserve.
    bool has_reader_moved() const { return signals_.consumed.load() != consumed_; }

private:
    /// A circular allocator whose blocks are freed in order. Positions only grow.
    struct Arena {
        MutableBytes bytes;
        std::uint32_t head = 0;
        std::uint32_t tail = 0;

        /// Null if there is no room. `size` is in whole lines.
        std::byte* take(std::size_t size);
    };

    enum Size { narrow, wide, deep };

    /// Where the arenas' heads stood before the message with some sequence number.
    struct Mark {
        std::uint32_t sequence;
        std::array<std::uint32_t, 3> heads;
    };

    static constexpr std::size_t max_narrow_message = 2 * kib + cache_line;

    /// A message may take a slot to skip and a line, so the last few wait for the reader.
    static constexpr std::size_t usable_slots = RingMemory::slot_count - 3;

    [[gnu::always_inline]] std::atomic<std::uint64_t>& word_of(std::uint64_t sequence)
    {
        return memory_.slots[sequence % RingMemory::slot_count].announcement;
    }

    [[gnu::always_inline]] void publish(Announcement announcement, unsigned slots)
    {
        const std::uint64_t sequence = std::exchange(written_, written_ + slots);
        word_of(sequence).store(load<std::uint64_t>(&announcement), std::memory_order_release);
    }

    bool is_full() const { return written_ >= slots_until_; }
    bool is_streaming() const { return written_ < wide_until_; }
    std::byte* find_room(std::size_t length);
    bool may_spill(std::size_t length);
    Size size_for(std::size_t length);
    bool open_run(Size size, std::size_t length, std::size_t gap);
    void close_run();
    void reclaim();

    RingMemory& memory_;
    RingSignals& signals_;
    std::uint64_t written_;
    std::uint64_t slots_until_ = written_ + usable_slots;
    /// What is left of the last block taken from an arena. Messages are cut from it with no mark.
    std::byte* run_ = nullptr;
    std::byte* run_end_ = nullptr;
    Size run_size_ = narrow;
    std::uint64_t consumed_ = written_; ///< As last seen: looking costs a cache miss.
    std::uint64_t wide_until_ = 0;
    bool is_frugal_ = false;
    SendPool* pool_ = nullptr;
    SendPool::Pins* pins_ = nullptr;
    std::array<Arena, 3> arenas_;
    Quota<RingWriter, 16> depth_;
    std::uint32_t marks_made_ = 0;
    std::uint32_t marks_passed_ = 0;
    std::uint32_t use_at_trim_ = 0;
    std::array<Mark, 256> marks_{};
};

/// Shows whether a reader's next message has come, with no look at the reader itself.
struct RingWatch {
    const std::atomic<std::uint64_t>* word;
    std::uint8_t lap;

    bool has_message() const
    {
        const std::uint64_t value = word->load(std::memory_order_relaxed);
        return load<Announcement>(&value).lap == lap;
    }
};

class RingReader {
public:
    RingReader(RingMemory& memory, RingSignals& signals)
        : memory_(memory), signals_(signals), read_(signals.consumed)
    {}

    bool has_message() const { return is_new(front()); }

    /// It grows with each message.
    std::uint64_t count() const { return read_; }

    /// The oldest announcement, which means nothing unless is_new().
    Announcement front() const
    {
        const std::uint64_t word = memory_.slots[read_ % RingMemory::slot_count].announcement.load(
            std::memory_order_acquire);
        return load<Announcement>(&word);
    }

    RingWatch watch() const
    {
        return {&memory_.slots[read_ % RingMemory::slot_count].announcement,
                Announcement::lap_of(read_)};
    }

    bool is_new(Announcement announcement) const
    {
        return announcement.lap == Announcement::lap_of(read_);
    }

    void use_pool(Bytes pool) { pool_ = pool; }

    /// Null if the message does not lie within the ring's memory or the pool.
    const std::byte* data_of(Announcement announcement) const
    {
        if (std::size_t{announcement.offset} + announcement.length <= sizeof memory_) [[likely]] {
            return reinterpret_cast<const std::byte*>(&memory_) + announcement.offset;
        }
        const std::size_t offset = announcement.offset - Announcement::pool_base;
        return offset < pool_.size() && announcement.length <= pool_.size() - offset
                   ? pool_.data() + offset
                   : nullptr;
    }

    void pop(Announcement announcement)
    {
        read_ += announcement.fills_line() ? 2 : 1;
        signals_.consumed.store(read_, std::memory_order_release);
    }

private:
    RingMemory& memory_;
    RingSignals& signals_;
    std::uint64_t read_;
    Bytes pool_;
};

} // namespace weft::uct
