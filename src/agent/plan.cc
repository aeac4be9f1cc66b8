#include "agent/plan.h"

#include "ucs/base/bytes.h"

#include <algorithm>
#include <cinttypes>
#include <functional>
#include <numeric>

namespace weft::agent::detail {
namespace {

constexpr std::uint64_t slices_in_window = 4;

/// Shorter rows save too little to pay for a division.
constexpr std::size_t min_row_size = 16;

/// Reads one side of a transfer, entry by entry.
class SideReader {
public:
    SideReader(const Side& side, const char* name)
        : entries_(side.list.entries.data()), list_size_(side.list.size),
          row_size_(side.list.row_size), stride_(side.list.stride), name_(name),
          indices_(side.indices ? side.indices->data() : nullptr),
          size_(side.indices ? side.indices->size() : list_size_)
    {}

    std::size_t size() const { return size_; }

    PreparedList::Entry operator[](std::size_t position) const
    {
        const std::size_t index = indices_ != nullptr ? indices_[position] : position;
        if (index >= list_size_) [[unlikely]] {
            refuse(index, name_, list_size_);
        }
        if (row_size_ == 1) {
            return entries_[index];
        }
        if (index - row_ * row_size_ >= row_size_) {
            row_ = index / row_size_;
        }
        PreparedList::Entry entry = entries_[row_];
        entry.address += (index - row_ * row_size_) * stride_;
        return entry;
    }

private:
    [[noreturn, gnu::noinline]] static void refuse(std::size_t index, const char* name,
                                                   std::size_t size)
    {
        throw Error(Errc::invalid_argument,
                    format("index %td is outside the %s list, which has %zu entries",
                           static_cast<std::ptrdiff_t>(index), name, size));
    }

    const PreparedList::Entry* entries_;
    std::size_t list_size_;
    std::size_t row_size_;
    std::uint64_t stride_;
    mutable std::size_t row_ = 0; ///< The next entry is most likely in the same as the last.
    const char* name_;
    const std::size_t* indices_;
    std::size_t size_;
};

[[noreturn, gnu::noinline]] void refuse_lengths(std::size_t position, std::uint64_t local,
                                                std::uint64_t remote)
{
    throw Error(Errc::invalid_argument,
                format("entry %zu of the transfer has %" PRIu64 " bytes on the local side and "
                       "%" PRIu64 " on the remote side; they must be equal",
                       position, local, remote));
}

/// The positions, sorted by their pair of regions.
std::vector<std::size_t> group_by_regions(const SideReader& local, const SideReader& remote)
{
    std::vector<std::pair<std::size_t, std::size_t>> pairs(local.size());
    for (std::size_t i = 0; i < pairs.size(); ++i) {
        pairs[i] = {local[i].region, remote[i].region};
    }
    std::vector<std::size_t> order(pairs.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](std::size_t a, std::size_t b) { return pairs[a] < pairs[b]; });
    return order;
}

/// Takes the entries at `position_of(0)` and so on. False if that is not by their pair of regions.
template <class Order>
[[gnu::flatten]] bool fill(Plan& plan, const Side& local, const Side& remote, Order position_of)
{
    const SideReader ours(local, "local");
    const SideReader theirs(remote, "remote");
    PlanBuilder builder(plan);
    std::pair regions(SIZE_MAX, SIZE_MAX);
    for (std::size_t i = 0; i < ours.size(); ++i) {
        const std::size_t position = position_of(i);
        const PreparedList::Entry here = ours[position];
        const PreparedList::Entry there = theirs[position];
        if (here.length != there.length) [[unlikely]] {
            refuse_lengths(position, here.length, there.length);
        }
        if (regions.first != here.region || regions.second != there.region) [[unlikely]] {
            if (i != 0 && std::pair(here.region, there.region) < regions) {
                return false;
            }
            regions = {here.region, there.region};
            builder.use(local.list.regions[here.region], remote.list.regions[there.region]);
        }
        builder.add(here.address, there.address, here.length);
    }
    builder.finish();
    return true;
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

void PreparedList::finish()
{
    size = entries.size();
    if (size < min_row_size) {
        return;
    }
    const std::uint64_t step = entries[1].address - entries[0].address;
    std::size_t common = 0; // Divides every index at which the pattern breaks.
    for (std::size_t i = 1; i < size; ++i) {
        const Entry& last = entries[i - 1];
        if (entries[i].address != last.address + step || entries[i].length != last.length ||
            entries[i].region != last.region) {
            if ((common = std::gcd(common, i)) < min_row_size) {
                return;
            }
        }
    }
    row_size = common != 0 ? common : size;
    stride = step;
    std::vector<Entry> firsts;
    for (std::size_t i = 0; i < size; i += row_size) {
        firsts.push_back(entries[i]);
    }
    entries = std::move(firsts);
}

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

Plan make_plan(Op op, const Side& local, const Side& remote)
{
    const SideReader ours(local, "local");
    const SideReader theirs(remote, "remote");
    if (ours.size() != theirs.size()) {
        throw Error(Errc::invalid_argument,
                    format("the transfer has %zu local entries and %zu remote ones; they must be "
                           "as many",
                           ours.size(), theirs.size()));
    }
    const auto empty_plan = [&] {
        Plan made{op, local.list.kind, remote.list.kind, remote.list.owner};
        made.segments.reserve(ours.size());
        return made;
    };
    Plan plan = empty_plan();
    if (!fill(plan, local, remote, std::identity())) {
        const std::vector<std::size_t> order = group_by_regions(ours, theirs);
        plan = empty_plan();
        fill(plan, local, remote, [&](std::size_t i) { return order[i]; });
    }
    check_writable(plan);
    return plan;
}

} // namespace weft::agent::detail
