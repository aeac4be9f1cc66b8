#include "uct/gpu/fabric_imports.h"

#include <algorithm>

namespace weft::uct::gpu {
namespace {

/// No VMM handle is shorter, so joining ranges across a shorter gap asks for none in vain.
constexpr std::size_t min_handle = 2 * mib;

/// Cuts the segments at the edges of parts, and shows `visit` each piece with its part, or with
/// null if it has none. It stops at the first false.
template <class Parts, class Visitor>
bool all_pieces(Parts& parts, FabricImports::Segments segments, Visitor visit)
{
    for (Segment rest : segments) {
        while (rest.length != 0) {
            const auto next = parts.upper_bound(rest.remote);
            const bool is_held = next != parts.end() && next->second.base <= rest.remote;
            Segment piece = rest;
            if (next != parts.end()) {
                const std::uint64_t edge = is_held ? next->first : next->second.base;
                piece.length = std::min(rest.length, edge - rest.remote);
            }
            if (!visit(piece, is_held ? &next->second : nullptr)) {
                return false;
            }
            rest = {rest.local + piece.length, rest.remote + piece.length,
                    rest.length - piece.length};
        }
    }
    return true;
}

} // namespace

const FabricImports::Opening* FabricImports::Part::opening_in(const GpuContext& context) const
{
    const auto found = std::ranges::find(openings, context, &Opening::context);
    return found != openings.end() ? &*found : nullptr;
}

bool FabricImports::add(std::uint64_t base, const SharedPart& shared)
{
    const std::uint64_t end = base + shared.length;
    const auto next = parts_.upper_bound(base);
    if (end <= base || parts_.size() == max_fabric_parts ||
        (next != parts_.end() && next->second.base < end)) {
        return false;
    }
    parts_.emplace(end, Part{base, shared, ++version_});
    return true;
}

bool FabricImports::drop(std::uint64_t base)
{
    const auto part = parts_.upper_bound(base);
    if (part == parts_.end() || part->second.base != base) {
        return false;
    }
    parts_.erase(part);
    ++version_;
    return true;
}

bool FabricImports::is_unchanged(Segments segments, std::uint64_t since) const
{
    return since == version_ || all_pieces(parts_, segments, [&](const Segment&, const Part* part) {
               return part != nullptr && part->added_at <= since;
           });
}

std::vector<AddressRange> FabricImports::missing_for(Segments segments, std::size_t most) const
{
    std::vector<AddressRange> gaps;
    all_pieces(parts_, segments, [&](const Segment& piece, const Part* part) {
        if (part == nullptr) {
            gaps.push_back({piece.remote, piece.length});
        }
        return true;
    });
    std::ranges::sort(gaps, {}, &AddressRange::address);
    std::vector<AddressRange> joined;
    for (const AddressRange& gap : gaps) {
        if (!joined.empty() && gap.address < joined.back().end() + min_handle) {
            joined.back().length = std::max(joined.back().end(), gap.end()) - joined.back().address;
        } else if (joined.size() < most) {
            joined.push_back(gap);
        }
    }
    return joined;
}

bool FabricImports::is_open(Segments segments, const GpuContext& context) const
{
    return all_pieces(parts_, segments, [&](const Segment&, const Part* part) {
        return part != nullptr && part->opening_in(context) != nullptr;
    });
}

void FabricImports::open(Segments segments, Device& device, const GpuContext& context)
{
    all_pieces(parts_, segments, [&](const Segment&, Part* part) {
        if (part == nullptr) {
            throw Error(UCS_ERR_IO_ERROR, "the peer gave no fabric handle for some of its memory");
        }
        if (part->opening_in(context) == nullptr) {
            std::uint64_t here = 0;
            const auto mapping = open_import(releaser_, device, context, part->shared, -1, here);
            const PartName name{0, part->base, part->shared.length, 0};
            part->openings.push_back(
                {context, mapping, std::make_shared<const Import>(name, here, mapping)});
        }
        return true;
    });
}

std::uint64_t FabricImports::read(Segments segments, const GpuContext& context, CopyStream& stream,
                                  std::uint64_t allocation) const
{
    std::uint64_t mark = 0;
    all_pieces(parts_, segments, [&](const Segment& piece, const Part* part) {
        const Opening* opening = part != nullptr ? part->opening_in(context) : nullptr;
        if (opening == nullptr) {
            throw Error(UCS_ERR_INVALID_ADDR, "a peer's memory must be imported before it is read");
        }
        const std::shared_ptr<const Import>& import = opening->import;
        const Copy copy{piece.local, import->translate(piece.remote, piece.length), piece.length};
        mark = stream.add({&copy, 1}, {import, {}, false}, allocation);
        return true;
    });
    return mark;
}

} // namespace weft::uct::gpu
