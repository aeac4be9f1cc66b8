// Making and taking apart text. Letter case is ASCII's, whatever the host program's locale.
#pragma once

#include <cstddef>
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

/// How many bytes at the front of `bytes` are UTF-8 with no NUL in it.
size_t utf8_length(std::string_view bytes);

/// Somebody else's text, fit for a terminal or for XML: each control character, and each byte that
/// is not UTF-8, becomes a question mark.
std::string printable(std::string_view text);

/// How many insertions, deletions, replacements and swaps of neighbours turn `a` into `b`.
size_t edit_distance(std::string_view a, std::string_view b);

} // namespace weft
