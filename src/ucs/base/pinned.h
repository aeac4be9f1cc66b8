#pragma once

namespace weft {

/// A base for objects that others point to, which therefore are neither copied nor moved.
struct Pinned {
    Pinned() = default;
    Pinned(const Pinned&) = delete;
    Pinned& operator=(const Pinned&) = delete;
};

} // namespace weft
