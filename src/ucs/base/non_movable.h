#pragma once

namespace weft {

/// A base for objects that others point to, which therefore are neither copied nor moved.
struct NonMovable {
    NonMovable() = default;
    NonMovable(const NonMovable&) = delete;
    NonMovable& operator=(const NonMovable&) = delete;
};

} // namespace weft
