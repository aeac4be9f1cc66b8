// A peer's device memory as one of this process's GPU contexts sees it, and its use by copies.
//
// An allocation has a part for each of its mappings. Parts are imported one by one when a copy
// first touches them, and lie at unrelated addresses here, so copies are split at their edges.
#pragma once

#include "uct/cm/fd_server.h"
#include "uct/gpu/export_wire.h"

#include <algorithm>
#include <bit>
#include <memory>

namespace weft::uct::gpu {

/// This UCP context's session with one that it imports from, and that one's shared tables.
struct ImportSource : NonMovable {
    explicit ImportSource(const AllocationName& any);

    FdRequest session;
    Mapping generations;
    Mapping exports;
    Mapping write_counts;
};

/// Only the cache and an ImportUse keep the memory mapped, so a remote key may hold this for as
/// long as it likes.
class Import : NonMovable {
public:
    /// Throws unless `layout` makes up the named allocation. No part is open yet.
    Import(const AllocationName& name, std::vector<PartName> layout,
           std::shared_ptr<const ImportSource> source);
    /// One part from another host, only for reading. It is open at `here` while `mapping` lives.
    Import(const PartName& part, std::uint64_t here, const std::shared_ptr<const void>& mapping);

    /// 0 unless one open part holds the whole range.
    std::uint64_t translate(std::uint64_t address, std::size_t length) const
    {
        if (!holds(address, std::max<std::size_t>(length, 1))) {
            return 0;
        }
        const Place& place = places_[index_of(address)];
        return length <= place.end - address ? place.translate(address) : 0;
    }

    /// Calls `action(done, here, length)` for each piece of the range, which is `done` bytes into
    /// it. False if it meets a part that is not open, or the allocation does not hold the range.
    template <class Action>
    [[gnu::always_inline]] bool for_each_piece(std::uint64_t address, std::size_t length,
                                               const Action& action) const
    {
        if (!holds(address, length)) {
            return false;
        }
        for (std::uint64_t done = 0; done < length;) {
            const Place& place = places_[index_of(address + done)];
            const std::uint64_t here = place.translate(address + done);
            const std::uint64_t piece = std::min(length - done, place.end - (address + done));
            if (here == 0) {
                return false;
            }
            action(done, here, piece);
            done += piece;
        }
        return true;
    }

    /// Whether an open part begins at an address of this process. Few addresses are aligned as the
    /// parts are, and only those cost a search.
    bool begins_part(std::uint64_t here) const
    {
        const std::uint64_t bits = start_bits_.load(std::memory_order_relaxed);
        return std::countr_zero(here) >= std::countr_zero(bits) &&
               std::ranges::any_of(places_, [&](const Place& place) { return place.here == here; });
    }

    /// Whether every part is open.
    bool is_whole() const { return unopened_.load(std::memory_order_acquire) == 0; }
    /// The parts that the segments touch at their remote end and that are not open, in order.
    std::vector<std::size_t> missing_for(std::span<const Segment> segments) const;

    const AllocationName& name() const { return name_; }
    std::span<const PartName> layout() const { return layout_; }

    /// Whether the memory is this process's own, which its owner can free at any time.
    bool is_own() const { return is_own_; }
    bool is_closed() const { return holding_.expired(); }

    /// Where the owner shows whether a region is still registered. Null if the index is bad.
    const MemoryDomain::Generation* generation(std::uint64_t index) const
    {
        return MemoryDomain::generation_in(source_->generations, index);
    }

private:
    friend class ImportCache;
    friend class ImportUse;

    struct Place {
        std::uint64_t translate(std::uint64_t address) const
        {
            const std::uint64_t start = here.load(std::memory_order_acquire);
            return start != 0 ? start + (address - base) : 0;
        }

        std::uint64_t base = 0; ///< This and the next are the owner's addresses.
        std::uint64_t end = 0;
        std::atomic<std::uint64_t> here = 0; ///< 0 until it is open.
    };

    bool holds(std::uint64_t address, std::size_t length) const
    {
        const std::uint64_t offset = address - name_.base;
        return offset <= name_.length && length <= name_.length - offset;
    }

    /// The allocation must hold the address.
    std::size_t index_of(std::uint64_t address) const
    {
        std::size_t index = first_in_[(address - name_.base) >> shift_];
        while (address >= places_[index].end) {
            ++index;
        }
        return index;
    }

    /// What holding_ points to must already keep that part open.
    void publish(std::size_t index, std::uint64_t here) const;

    AllocationName name_;
    std::vector<PartName> layout_;
    std::shared_ptr<const ImportSource> source_;
    bool is_own_;
    mutable std::vector<Place> places_;
    mutable std::atomic<std::size_t> unopened_;
    mutable std::atomic<std::uint64_t> start_bits_ = 0; ///< The OR of every Place::here.
    /// For each 2^shift_ bytes, the part in which they begin. A list's entries come in any order,
    /// and a binary search would cost each of them several mispredicted branches.
    std::vector<std::uint32_t> first_in_;
    unsigned shift_ = 0;
    std::weak_ptr<void> holding_;
};

/// What copies to or from a peer's device memory touch.
struct PeerAccess {
    const std::shared_ptr<const Import>& import;
    RegionName region; ///< The region that permits them. All zeros for a rendezvous's reads.
    bool is_write;
    bool is_granted = false; ///< The region is a grant, whose giver waits for reads too.
};

/// Keeps an import open for some copies. If they write or have a grant, the owner cannot take the
/// memory back while this lives. Any thread may destroy it.
class ImportUse {
public:
    /// It is false if the import has closed, or the owner has withdrawn its permission to write.
    explicit ImportUse(const PeerAccess& access);

    explicit operator bool() const { return holding_ != nullptr; }
    bool serves(const PeerAccess& access) const
    {
        return import_ == access.import && region_ == access.region && is_write_ == access.is_write;
    }

private:
    struct Uncount {
        void operator()(WriteCount* count) const { --*count; }
    };

    std::shared_ptr<const Import> import_;
    RegionName region_;
    bool is_write_;
    std::shared_ptr<const void> holding_;
    std::unique_ptr<WriteCount, Uncount> count_;
};

} // namespace weft::uct::gpu
