// The shared memory in which one worker's long messages wait, whichever peer they are for.
//
// So a worker with a hundred busy peers fills no more of its cache than with two. The pool is a
// circular log of zones. A zone is passed over while some ring has an unread message in it.
//
// Moving lines between cores costs several times as much as copying within one. So a message that
// is still in the pool is not written again: one that goes to many peers is copied once, and one
// that has not changed since the last time stays in its reader's cache.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/os/far_copy.h"
#include "ucs/os/mapping.h"

#include <array>
#include <atomic>
#include <list>

namespace weft::uct {

class SendPool : NonMovable {
public:
    static constexpr std::size_t zone_count = 32;
    /// Two of the longest pieces of a payload, with their headers and gaps.
    static constexpr std::size_t zone_size = 36 * kib;
    static constexpr std::size_t size = zone_count * zone_size;
    /// The rest is kept for other rings, in case this one's reader has stalled.
    static constexpr int max_zones_of_ring = 26;

    /// The zones in which one ring may have unread messages.
    struct Pins {
        const std::atomic<std::uint64_t>* consumed;
        std::uint32_t zones = 0;
        std::array<std::uint64_t, zone_count> until{}; ///< The count that frees each.
        // Once the writer has gone.
        Mapping memory = {}; ///< In which the reader's signals lie.
        const std::atomic<bool>* has_reader_left = nullptr;
        pid_t reader = 0;
    };

    SendPool();

    const Fd& file() const { return file_; }
    std::size_t offset_of(const std::byte* data) const
    {
        return address_of(data) - address_of(memory_.data());
    }

    Pins& add_ring(const std::atomic<std::uint64_t>& consumed);
    /// A message that was sent still arrives after a close, so its zone stays pinned until then.
    void remove_ring(Pins& pins, Mapping memory, const std::atomic<bool>& has_reader_left,
                     pid_t reader);

    // Each of these pins a message's place until the reader's count reaches `until`.
    /// Null if there is no room.
    std::byte* take(std::size_t length, Pins& pins, std::uint64_t until);
    /// Where the same message lies already, or else a new copy. Null if there is no room.
    const std::byte* store(Bytes header, Bytes payload, Pins& pins, std::uint64_t until);

    /// Whether a ring's reader has yet to free about so many bytes.
    bool holds_more_than(std::size_t length, Pins& pins);

    /// Gives back the pages, if nothing has used them since the previous call.
    void trim();

private:
    /// Where a payload from some address was last copied to.
    struct Copy {
        const std::byte* source;
        std::uint32_t length;
        std::uint32_t offset;
        std::uint64_t epoch;
    };
    struct Zone {
        unsigned rings = 0;      ///< That pin it.
        std::uint64_t epoch = 0; ///< Changes when it is filled anew.
    };

    void pin(std::size_t offset, Pins& pins, std::uint64_t until);
    bool may_pin_another(Pins& pins);
    void unpin_read(Pins& pins);
    void unpin_all_read(std::uint32_t zones);
    bool enter_next_zone();

    Fd file_;
    Mapping memory_;
    std::size_t head_ = 0;
    std::size_t zone_end_ = 0;
    std::uint64_t last_epoch_ = 0;
    bool was_used_ = false;
    FarCopier copier_;
    std::array<Zone, zone_count> zones_{};
    std::list<Pins> rings_;
    std::array<Copy, 512> copies_{};
};

} // namespace weft::uct
