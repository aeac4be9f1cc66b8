// Making and taking apart text. Letter case is ASCII's, whatever the host program's locale.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

[[gnu::format(printf, 1, 2)]] std::string format(const char* fmt, ...);

/// A size for people: "100 B", "64 MiB", "1.5 KiB".
std::string size_text(size_t bytes);

/// What strerror says, from any thread.
std::string errno_text(int error);

/// Without white space at either end, the no-break space of pasted text included.
std::string_view trim(std::string_view text);

/// Trimmed, and without the straight or curly quotes that enclose the whole of it.
std::string_view unquote(std::string_view text);

/// The trimmed pieces between separators, leaving out empty ones.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string join(std::span<const std::string> pieces, std::string_view separator);

std::string to_upper(std::string_view text);

bool equals_ignoring_case(std::string_view a, std::string_view b);

/// Drops `prefix`, in any letter case, from the front of `text`. Says whether it was there.
bool consume_prefix(std::string_view& text, std::string_view prefix);

/// Whether `word` is, in any letter case, one of `choices`, which are written "a|b|c".
bool is_one_of(std::string_view word, std::string_view choices, char separator = '|');

/// The whole of `text` as an integer. Nothing if it is anything else, or does not fit.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view text, int base = 10)
{
    Integer number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
    return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// A table of units has the largest first. An empty spelling is the unit of a bare number.
struct Unit {
    std::string_view spellings; ///< As for is_one_of. The first is the one printed.
    uint64_t scale;
};

inline constexpr Unit size_units[] = {{"T|TB|TiB", 1ULL << 40},
                                      {"G|GB|GiB", 1ULL << 30},
                                      {"M|MB|MiB", 1ULL << 20},
                                      {"K|KB|KiB", 1ULL << 10},
                                      {"|B|bytes", 1}};
/// For numbers that need not be of bytes.
inline constexpr Unit count_units[] = {{"G", 1 << 30}, {"M", 1 << 20}, {"K", 1 << 10}, {"", 1}};

/// A finite number with one of `units`, such as "-0.5" or "1.5K", in the smallest unit.
std::optional<double> parse_quantity(std::string_view text, std::span<const Unit> units);

/// The same as a whole number from `min` to `max`.
std::optional<uint64_t> parse_amount(std::string_view text, std::span<const Unit> units,
                                     uint64_t min = 0, uint64_t max = INT64_MAX);

/// How many bytes at the front of `bytes` are UTF-8 with no NUL in it.
size_t utf8_length(std::string_view bytes);

/// Somebody else's text, fit for a terminal or for XML: each control character, and each byte that
/// is not UTF-8, becomes a question mark.
std::string printable(std::string_view text);

/// How many insertions, deletions, replacements and swaps of neighbours turn `a` into `b`.
size_t edit_distance(std::string_view a, std::string_view b);

} // namespace weft
