// From two lists to the exact work of a transfer. Nothing here changes once it is made.
#pragma once

#include "agent/region_record.h"

namespace weft::agent::detail {

/// The state behind a List handle: descriptors, each with the region that it was found in.
class PreparedList {
public:
    struct Entry {
        std::uint64_t address;
        std::uint64_t length;
        std::size_t region; ///< An index into `regions`.
    };

    /// Once all entries are there. If they form equal rows of evenly spaced blocks, as a cache's
    /// do, it keeps only the first of each. Picking among a table of them all misses the CPU's
    /// caches.
    void finish();

    std::uint64_t preparer = 0; ///< The incarnation of the agent that prepared it.
    std::shared_ptr<const Peer> owner;
    Kind kind = Kind::dram;
    std::vector<std::shared_ptr<const RegionRecord>> regions;
    std::vector<Entry> entries; ///< The first of each row.
    std::size_t size = 0;
    std::size_t row_size = 1; ///< The last row may be shorter.
    std::uint64_t stride = 0; ///< Within a row. It wraps round if addresses fall.
};

/// The entries of a list that one side of a transfer uses. Without indices, all of them.
struct Side {
    const PreparedList& list;
    std::optional<std::span<const std::size_t>> indices;
};

/// Segments between one pair of regions, which go to UCP in one call.
struct Slice {
    std::size_t first;
    std::size_t count;
    std::uint64_t bytes;
    const RegionRecord* local;
    const RegionRecord* remote;
};

struct Plan {
    Op op = Op::read;
    Kind local_kind = Kind::dram;
    Kind remote_kind = Kind::dram;
    std::shared_ptr<const Peer> peer = {}; ///< The owner of the remote side.
    std::vector<std::shared_ptr<const RegionRecord>> regions = {}; ///< Those that its slices name.
    std::vector<weft_segment_t> segments = {};                     ///< None is empty.
    std::vector<Slice> slices = {};
    std::uint64_t bytes = 0;

    /// How much of it may be with UCP at once, where it cannot be canceled any more. A connection
    /// allows more if a GPU does the copies.
    std::uint64_t window() const;

    std::span<const weft_segment_t> segments_of(const Slice& slice) const
    {
        return {&segments[slice.first], slice.count};
    }
};

/// Appends to a plan. It joins neighbours, and cuts what is too long for a slice.
class PlanBuilder {
public:
    explicit PlanBuilder(Plan& plan);

    /// The regions of the segments that follow.
    void use(const std::shared_ptr<const RegionRecord>& local,
             const std::shared_ptr<const RegionRecord>& remote);
    void add(std::uint64_t local, std::uint64_t remote, std::uint64_t length);
    void finish();

private:
    void end_slice();

    Plan& plan_;
    std::uint64_t max_bytes_;
    Slice slice_{};
};

/// Throws unless the sides match, and the destination may be written.
Plan make_plan(Op op, const Side& local, const Side& remote);

} // namespace weft::agent::detail
