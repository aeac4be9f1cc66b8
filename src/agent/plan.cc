#include "agent/plan.h"

#include "ucs/base/bytes.h"

#include <algorithm>
#include <cinttypes>
#include <numeric>

namespace weft::agent::detail {
namespace {

constexpr std::uint64_t slices_in_window = 4;

/// Reads one side of a transfer, entry by entry.
class SideReader {
public:
    SideReader(const Side& side, const char* name)
        : entries_(side.list.entries), name_(name),
          indices_(side.indices ? side.indices->data() : nullptr),
          size_(side.indices ? side.indices->size() : entries_.size())
    {}

    std::size_t size() const { return size_; }

    const PreparedList::Entry& operator[](std::size_t position) const
    {
        const std::size_t index = indices_ != nullptr ? indices_[position] : position;
        if (index >= entries_.size()) [[unlikely]] {
            refuse(index);
        }
        return entries_[index];
    }

private:
    [[noreturn]] void refuse(std::size_t index) const
    {
        throw Error(Errc::invalid_argument,
                    format("index %td is outside the %s list, which has %zu entries",
                           static_cast<std::ptrdiff_t>(index), name_, entries_.size()));
    }

    std::span<const PreparedList::Entry> entries_;
    const char* name_;
    const std::size_t* indices_;
    std::size_t size_;
};

[[noreturn]] void refuse_lengths(std::size_t position, std::uint64_t local, std::uint64_t remote)
{
    throw Error(Errc::invalid_argument,
                format("entry %zu of the transfer has %" PRIu64 " bytes on the local side and "
                       "%" PRIu64 " on the remote side; they must be equal",
                       position, local, remote));
}

/// The positions, sorted by their pair of regions. Empty if they are in that order already.
std::vector<std::size_t> group_by_regions(const SideReader& local, const SideReader& remote)
{
    const auto pair_at = [&](std::size_t i) {
        return std::pair(local[i].region, remote[i].region);
    };
    std::size_t sorted = 1;
    while (sorted < local.size() && pair_at(sorted - 1) <= pair_at(sorted)) {
        ++sorted;
    }
    std::vector<std::size_t> order(sorted < local.size() ? local.size() : 0);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](std::size_t a, std::size_t b) { return pair_at(a) < pair_at(b); });
    return order;
}

void check_writable(const Plan& plan)
{
    for (const Slice& slice : plan.slices) {
        if (const RegionRecord* to = plan.op == Op::read ? slice.local : slice.remote;
            to->info.read_only) {
            throw Error(Errc::denied, "cannot write " + describe(to->info) + ": it is read-only");
        }
    }
}

} // namespace

/// About as much as moves in a millisecond or two.
std::uint64_t Plan::window() const
{
    return local_kind == Kind::vram && remote_kind == Kind::vram ? 256 * mib : 8 * mib;
}

/// Storage back ends get whole lists, and cut them as suits them.
PlanBuilder::PlanBuilder(Plan& plan)
    : plan_(plan),
      max_bytes_(is_memory(plan.remote_kind) ? plan.window() / slices_in_window : UINT64_MAX)
{}

void PlanBuilder::use(const std::shared_ptr<const RegionRecord>& local,
                      const std::shared_ptr<const RegionRecord>& remote)
{
    end_slice();
    if (std::exchange(slice_.local, local.get()) != local.get()) {
        plan_.regions.push_back(local);
    }
    if (std::exchange(slice_.remote, remote.get()) != remote.get()) {
        plan_.regions.push_back(remote);
    }
}

void PlanBuilder::add(std::uint64_t local, std::uint64_t remote, std::uint64_t length)
{
    while (length != 0) {
        const std::uint64_t part = std::min(length, max_bytes_ - slice_.bytes);
        weft_segment_t* last = slice_.bytes != 0 ? &plan_.segments.back() : nullptr;
        if (last != nullptr && last->remote + last->length == remote &&
            reinterpret_cast<std::uintptr_t>(last->local) + last->length == local) {
            last->length += part;
        } else {
            weft_segment_t& added = plan_.segments.emplace_back();
            added.local = reinterpret_cast<void*>(local);
            added.remote = remote;
            added.length = part;
        }
        local += part;
        remote += part;
        length -= part;
        if ((slice_.bytes += part) == max_bytes_) {
            end_slice();
        }
    }
}

void PlanBuilder::end_slice()
{
    if (slice_.bytes != 0) {
        slice_.count = plan_.segments.size() - slice_.first;
        plan_.slices.push_back(slice_);
        plan_.bytes += std::exchange(slice_.bytes, 0);
        slice_.first = plan_.segments.size();
    }
}

void PlanBuilder::finish()
{
    end_slice();
}

[[gnu::flatten]] Plan make_plan(Op op, const Side& local, const Side& remote)
{
    const SideReader ours(local, "local");
    const SideReader theirs(remote, "remote");
    if (ours.size() != theirs.size()) {
        throw Error(Errc::invalid_argument,
                    format("the transfer has %zu local entries and %zu remote ones; they must be "
                           "as many",
                           ours.size(), theirs.size()));
    }
    const bool is_one_pair = local.list.regions.size() == 1 && remote.list.regions.size() == 1;
    const auto order = is_one_pair ? std::vector<std::size_t>() : group_by_regions(ours, theirs);
    Plan plan{op, local.list.kind, remote.list.kind, remote.list.owner};
    plan.segments.reserve(ours.size());
    PlanBuilder builder(plan);
    std::pair regions(SIZE_MAX, SIZE_MAX);
    for (std::size_t i = 0; i < ours.size(); ++i) {
        const std::size_t position = order.empty() ? i : order[i];
        const PreparedList::Entry& here = ours[position];
        const PreparedList::Entry& there = theirs[position];
        if (here.length != there.length) [[unlikely]] {
            refuse_lengths(position, here.length, there.length);
        }
        if (regions.first != here.region || regions.second != there.region) [[unlikely]] {
            regions = {here.region, there.region};
            builder.use(local.list.regions[here.region], remote.list.regions[there.region]);
        }
        builder.add(here.address, there.address, here.length);
    }
    builder.finish();
    check_writable(plan);
    return plan;
}

} // namespace weft::agent::detail
