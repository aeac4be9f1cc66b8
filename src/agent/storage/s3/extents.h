// From a list of accesses to the runs of bytes that requests are made for.
#pragma once

#include "agent/backend.h"
#include "agent/storage/s3/attempt.h"

namespace weft::agent::s3 {

/// Bytes that follow each other in one object, wherever they are in memory.
struct Extent {
    const Store* store;
    std::uint64_t offset;
    std::uint64_t length = 0;
    Pieces data = {};
};

/// Two regions may name one object.
bool same_object(const Store& a, const Store& b);

/// Joins neighbours. The result is in order of object and offset.
std::vector<Extent> join(std::span<const Access> accesses);

/// Cuts an extent into parts of `size` bytes, of which the last may be shorter.
std::vector<Extent> cut(const Extent& whole, std::uint64_t size);

} // namespace weft::agent::s3
