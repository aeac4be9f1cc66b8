// Copies into memory that another core reads next, and has read before.
#pragma once

#include "ucs/base/bytes.h"

#include <array>

namespace weft {

/// An ordinary store first takes its line from the reader's cache. That is quick if the two cores
/// share a last-level cache, and otherwise several times slower than writing past the caches. Which
/// holds can change as threads or virtual processors move, so both ways are timed now and then.
class FarCopier {
public:
    /// Shorter copies cannot be timed, and gain little.
    static constexpr std::size_t min_length = 2 * kib;

    /// A release store that follows publishes the bytes.
    void copy(std::byte* to, Bytes from);

private:
    void time_copy(std::byte* to, Bytes from, bool bypasses);

    unsigned copies_ = 0;
    bool bypasses_ = false;
    std::array<float, 2> cost_{}; ///< Nanoseconds a byte, through the caches and past them.
};

} // namespace weft
