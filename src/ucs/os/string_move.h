// A flaw of some processors, and a way round it.
//
// The kernel and memcpy do long copies with a string move. On AMD's Zen 3 that is up to ten times
// slower where the target lies just after the source within a page, as two buffers from malloc
// often do.
#pragma once

#include "ucs/base/bytes.h"

#include <algorithm>

namespace weft {

/// It is timed when it is first asked, which takes some microseconds.
bool has_slow_string_moves();

inline bool is_slow_string_move(std::uint64_t to, std::uint64_t from, std::size_t length)
{
    constexpr std::size_t page = 4 * kib;
    constexpr std::size_t max_distance = 31;
    return length >= page && (to - from - 1) % page < max_distance && has_slow_string_moves();
}

/// As memcpy, in steps that are too short for a string move. `before_step` is given what is left.
template <class BeforeStep>
void copy_in_steps(std::byte* to, Bytes from, BeforeStep before_step)
{
    constexpr std::size_t step = 1 * kib;
    while (!from.empty()) {
        before_step(MutableBytes{to, from.size()}, step);
        std::size_t length = std::min(step, from.size());
        asm("" : "+r"(length)); // A compiler that knew the length would put in a string move.
        std::memcpy(to, from.data(), length);
        to += length;
        from = from.subspan(length);
    }
}

void copy_long_bytes(std::byte* to, Bytes from);

/// As copy_bytes, for what may be long.
[[gnu::always_inline]] inline void copy_many_bytes(std::byte* to, Bytes from)
{
    if (from.size() >= 4 * kib) [[unlikely]] {
        return copy_long_bytes(to, from);
    }
    copy_bytes(to, from);
}

} // namespace weft
