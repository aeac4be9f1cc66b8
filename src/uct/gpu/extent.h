// Memory of any type, as an adapter must be given it.
#pragma once

#include "uct/api/registry.h"
#include "uct/gpu/back_ends.h"

namespace weft::uct::gpu {

/// `back_ends` and `location` must outlive it.
inline Extent extent_of(const BackEnds& back_ends, const Location& location, Bytes bytes)
{
    if (location.vendor == nullptr) {
        return {bytes};
    }
    const auto export_dmabuf = [&back_ends, &location](Bytes range) {
        DmaBuf exported = back_ends.export_dmabuf(location, range);
        if (!exported.fd) {
            throw Error(*exported.refusal);
        }
        return Extent::File{std::move(exported.fd), exported.offset};
    };
    // Vendors number their allocations independently, and may begin at 0.
    return {bytes, location.allocation.id << 4 | location.allocation.type, export_dmabuf};
}

} // namespace weft::uct::gpu
