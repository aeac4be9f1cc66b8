// Copies into memory that another core reads next, and has read before.
#pragma once

#include "ucs/base/bytes.h"

#include <array>

namespace weft {

/// A core that reads a run of lines fetches about this far beyond it. A writer that goes on there
/// has to take those lines back, so it does better to leave a gap.
constexpr std::size_t prefetch_reach = 1 * kib;

/// Begins to take a line from other cores' caches, so that a later store need not wait for that.
inline void prefetch_to_write(const std::byte* line)
{
#if defined(__x86_64__)
    asm("prefetchw %0" : : "m"(*line)); // Without -mprfchw the builtin asks only to read.
#else
    __builtin_prefetch(line, 1);
#endif
}

inline void prefetch_to_write(Bytes bytes)
{
    for (std::size_t at = 0; at < bytes.size(); at += cache_line) {
        prefetch_to_write(bytes.data() + at);
    }
}

/// As memcpy, with stores that go straight to memory where the processor has such.
void copy_past_caches(std::byte* to, Bytes from);

/// An ordinary store first takes its line from the reader's cache. That is quick if the two cores
/// share a last-level cache, and otherwise several times slower than writing past the caches. Which
/// holds can change as threads or virtual processors move, so both ways are timed now and then.
class FarCopier {
public:
    /// Shorter copies cannot be timed, and gain little.
    static constexpr std::size_t min_length = 2 * kib;

    /// As copy_bytes. A release store that follows publishes the bytes.
    std::byte* copy(std::byte* to, Bytes from)
    {
        from.size() >= min_length ? copy_long(to, from) : void(copy_bytes(to, from));
        return to + from.size();
    }

    bool bypasses() const { return bypasses_; }

private:
    void copy_long(std::byte* to, Bytes from);
    void time_copy(std::byte* to, Bytes from, bool bypasses);

    unsigned copies_ = 0;
    bool bypasses_ = false;
    std::array<float, 2> cost_{}; ///< Nanoseconds a byte, through the caches and past them.
};

} // namespace weft
