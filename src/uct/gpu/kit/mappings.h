// For drivers to which each mapping of virtual memory is an allocation of its own. An allocator
// such as PyTorch's, with expandable segments, lays one buffer across several.
#pragma once

#include "uct/gpu/kit/edge.h"

#include <algorithm>
#include <optional>

namespace weft::uct::kit {

/// Extends an allocation over the mappings that follow, until it holds the range. `mapping_at`
/// gives the one that begins at an address, or nothing.
template <class Finder>
void span_mappings(Allocation& allocation, std::uint64_t address, std::size_t length,
                   const Finder& mapping_at)
{
    const std::uint64_t offset = address - allocation.base;
    while (allocation.length - offset < length) {
        const std::optional<Allocation> next = mapping_at(allocation.base + allocation.length);
        if (!next) {
            throw_overrun(address, length, allocation.length - offset);
        }
        allocation.length += next->length;
        allocation.id = join_ids(allocation.id, next->id);
    }
}

/// Where the driver says that an allocation lies. It is empty if the driver knows of none.
struct AddressRange {
    void* base = nullptr;
    std::size_t length = 0;
};

/// Cuts a copy so that neither end of a piece leaves an allocation, as `range_at` gives them.
template <class Finder, class Action>
void for_each_piece(Copy copy, const Finder& range_at, const Action& start)
{
    const auto room_at = [&](std::uint64_t address) {
        const AddressRange range = range_at(address);
        const std::uint64_t offset = address - address_of(range.base);
        return offset < range.length ? range.length - offset : UINT64_MAX;
    };
    while (copy.length != 0) {
        const std::uint64_t length = std::min({copy.length, room_at(copy.to), room_at(copy.from)});
        start(Copy{copy.to, copy.from, length});
        copy = {copy.to + length, copy.from + length, copy.length - length};
    }
}

} // namespace weft::uct::kit
