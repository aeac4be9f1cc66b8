#include "ucs/os/far_copy.h"

#include "ucs/os/spin.h"
#include "ucs/os/string_move.h"

#include <algorithm>
#include <chrono>

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <emmintrin.h>
#define WEFT_CAN_BYPASS_CACHES
#endif

namespace weft {
namespace {

constexpr unsigned timing_period = 64;

/// Bypassing must win by this factor, since it also slows the reader, which the writer cannot time.
/// On Zen 4 the ratio of the two costs is up to 1.2 under one cache, and 2 to 10 across two.
constexpr float bypass_handicap = 1.8F;

/// Stores take their lines from another core one after another, and prefetches many at once.
void copy_through_caches(std::byte* to, Bytes from)
{
    const std::byte* fetched = to;
    copy_in_steps(to, from, [&](MutableBytes rest, std::size_t step) {
        const std::byte* end = rest.data() + std::min(2 * step, rest.size());
        prefetch_to_write({std::exchange(fetched, end), end});
    });
}

void copy_one_way(std::byte* to, Bytes from, bool bypasses)
{
    bypasses ? copy_past_caches(to, from) : copy_through_caches(to, from);
}

} // namespace

void copy_past_caches(std::byte* to, Bytes from)
{
#ifdef WEFT_CAN_BYPASS_CACHES
    const std::size_t head = std::min(-address_of(to) % cache_line, from.size());
    to = copy_bytes(to, from.first(head));
    for (from = from.subspan(head); from.size() >= cache_line; from = from.subspan(cache_line)) {
        const auto* source = reinterpret_cast<const __m128i*>(from.data());
        auto* target = reinterpret_cast<__m128i*>(std::exchange(to, to + cache_line));
        _mm_stream_si128(target, _mm_loadu_si128(source));
        _mm_stream_si128(target + 1, _mm_loadu_si128(source + 1));
        _mm_stream_si128(target + 2, _mm_loadu_si128(source + 2));
        _mm_stream_si128(target + 3, _mm_loadu_si128(source + 3));
    }
    _mm_sfence();
#endif
    copy_bytes(to, from);
}

void FarCopier::copy_long(std::byte* to, Bytes from)
{
    if (++copies_ % timing_period != 0) {
        return copy_one_way(to, from, bypasses_);
    }
    time_copy(to, from, copies_ / timing_period % 2 == 0);
    bypasses_ = cost_[1] != 0 && cost_[0] > bypass_handicap * cost_[1];
}

/// An interrupt or a page fault can only lengthen a copy, so a rise is believed slowly.
void FarCopier::time_copy(std::byte* to, Bytes from, bool bypasses)
{
    full_fence();
    const auto start = std::chrono::steady_clock::now();
    copy_one_way(to, from, bypasses);
    full_fence();
    const std::chrono::duration<float, std::nano> taken = std::chrono::steady_clock::now() - start;
    const float seen = taken.count() / static_cast<float>(from.size());
    float& cost = cost_[bypasses ? 1 : 0];
    cost = cost == 0 ? seen : (3 * cost + std::min(seen, 3 * cost)) / 4;
}

} // namespace weft
