#include "agent/storage/s3/extents.h"

#include <algorithm>
#include <tuple>

namespace weft::agent::s3 {
namespace {

bool precedes(const Access& a, const Access& b)
{
    if (a.store == b.store)
        return a.offset < b.offset;
    return std::tie(a.store->bucket, a.store->key, a.offset) <
           std::tie(b.store->bucket, b.store->key, b.offset);
}

bool continues(const Extent& extent, const Access& access)
{
    return extent.offset + extent.length == access.offset &&
           same_object(*extent.store, *access.store);
}

void append(Extent& extent, std::span<std::byte> piece)
{
    extent.data.push_back(piece);
    extent.length += piece.size();
}

} // namespace

bool same_object(const Store& a, const Store& b)
{
    return &a == &b || (a.key == b.key && a.bucket == b.bucket);
}

std::vector<Extent> join(std::span<const Access> accesses)
{
    std::vector<Access> sorted(accesses.begin(), accesses.end());
    std::sort(sorted.begin(), sorted.end(), precedes);
    std::vector<Extent> extents;
    for (const Access& access : sorted) {
        if (extents.empty() || !continues(extents.back(), access))
            extents.push_back({access.store, access.offset});
        append(extents.back(), {access.host, access.length});
    }
    return extents;
}

std::vector<Extent> cut(const Extent& whole, std::uint64_t size)
{
    std::vector<Extent> parts;
    for (std::span<std::byte> rest : whole.data) {
        while (!rest.empty()) {
            if (parts.empty() || parts.back().length == size)
                parts.push_back({whole.store, whole.offset + parts.size() * size});
            const auto piece = rest.first(std::min(rest.size(), size - parts.back().length));
            append(parts.back(), piece);
            rest = rest.subspan(piece.size());
        }
    }
    return parts;
}

} // namespace weft::agent::s3
