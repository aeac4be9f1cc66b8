#include "ucs/os/string_move.h"

#include "ucs/os/clock.h"

#include <array>
#include <atomic>

namespace weft {
namespace {

Clock::duration time_string_move([[maybe_unused]] std::size_t distance)
{
    Clock::duration best = Clock::duration::max();
#if defined(__x86_64__)
    constexpr std::size_t page = 4 * kib;
    alignas(cache_line) std::array<std::byte, 3 * page> bytes{};
    for (int tries = 0; tries < 5; ++tries) {
        const std::byte* from = bytes.data();
        std::byte* to = bytes.data() + page + distance;
        std::size_t length = page;
        const Clock::time_point start = Clock::now();
        asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
        best = std::min(best, Clock::now() - start);
    }
#endif
    return best;
}

} // namespace

bool has_slow_string_moves()
{
    enum class Verdict : std::uint8_t { unknown, sound, flawed };
    static constinit std::atomic<Verdict> verdict = Verdict::unknown;
    if (verdict == Verdict::unknown) {
        const bool is_flawed = time_string_move(16) / 8 > time_string_move(16 + 4 * cache_line);
        verdict = is_flawed ? Verdict::flawed : Verdict::sound;
    }
    return verdict == Verdict::flawed;
}

void copy_long_bytes(std::byte* to, Bytes from)
{
    if (is_slow_string_move(address_of(to), address_of(from.data()), from.size())) {
        copy_in_steps(to, from, [](MutableBytes /*rest*/, std::size_t /*step*/) {});
    } else {
        copy_bytes(to, from);
    }
}

} // namespace weft
