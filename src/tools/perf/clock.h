// A clock that is cheap enough to read inside a round trip of a hundred nanoseconds.
#pragma once

#include <chrono>
#include <cstdint>

namespace weft::perf {

using Ticks = std::uint64_t;

inline Ticks read_ticks()
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    Ticks ticks;
    asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
}

/// The first call measures it, which takes 10 ms.
double ticks_per_second();

} // namespace weft::perf
