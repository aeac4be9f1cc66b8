#include "ucs/base/text.h"

#include <iconv.h>

#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>
#include <numeric>
#include <utility>

namespace weft {
namespace {

constexpr std::string_view spaces[] = {" ", "\t", "\r", "\n", "\v", "\f", "\u00a0"};

constexpr std::pair<std::string_view, std::string_view> quote_pairs[] = {
    {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

char upper(char c)
{
    return c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
}

class Utf8Reader {
public:
    /// Takes the first character off `text`. A byte that is not UTF-8 is taken alone, as NUL.
    char32_t take(std::string_view& text)
    {
        char32_t character = static_cast<unsigned char>(text.front());
        size_t length = 1;
        if (character >= 0x80) {
            char* in = const_cast<char*>(text.data());
            char* out = reinterpret_cast<char*>(&character);
            size_t in_left = std::min<size_t>(text.size(), 4);
            size_t out_left = sizeof(character);
            iconv(converter(), &in, &in_left, &out, &out_left);
            const bool is_valid = out_left == 0 && character <= 0x10ffff;
            character = is_valid ? character : 0;
            length = is_valid ? static_cast<size_t>(in - text.data()) : 1;
        }
        text.remove_prefix(length);
        return character;
    }

private:
    /// The C library has this conversion built in, so only a lack of memory keeps it from opening.
    iconv_t converter()
    {
        if (!converter_) {
            iconv_t opened = iconv_open("WCHAR_T", "UTF-8");
            if (reinterpret_cast<intptr_t>(opened) == -1) {
                throw std::bad_alloc();
            }
            converter_.reset(opened);
        }
        return converter_.get();
    }

    std::unique_ptr<void, int (*)(iconv_t)> converter_{nullptr, iconv_close};
};

} // namespace

std::string format(const char* fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    const int length = std::vsnprintf(nullptr, 0, fmt, args);
    va_end(args);

    std::string text(static_cast<size_t>(std::max(length, 0)), '\0');
    va_start(args, fmt);
    (void)std::vsnprintf(text.data(), text.size() + 1, fmt, args);
    va_end(args);
    return text;
}

std::string size_text(size_t bytes)
{
    constexpr const char* units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t power = 0;
    size_t unit = 1;
    for (; bytes / unit >= 1024; unit *= 1024) {
        ++power;
    }
    const size_t tenths = bytes / unit * 10 + (bytes % unit * 10 + unit / 2) / unit;
    return bytes % unit == 0 ? format("%zu %s", bytes / unit, units[power])
                             : format("%zu.%zu %s", tenths / 10, tenths % 10, units[power]);
}

std::string errno_text(int error)
{
    char buffer[128];
    return strerror_r(error, buffer, sizeof(buffer));
}

std::string_view trim(std::string_view text)
{
    for (size_t length = 0; std::exchange(length, text.size()) != text.size();) {
        for (const std::string_view space : spaces) {
            text.remove_prefix(text.starts_with(space) ? space.size() : 0);
            text.remove_suffix(text.ends_with(space) ? space.size() : 0);
        }
    }
    return text;
}

std::string_view unquote(std::string_view text)
{
    text = trim(text);
    for (const auto& [open, close] : quote_pairs) {
        std::string_view inner = text;
        if (consume_prefix(inner, open) && inner.ends_with(close) &&
            inner.find(close) == inner.size() - close.size()) {
            return trim(inner.substr(0, inner.size() - close.size()));
        }
    }
    return text;
}

std::vector<std::string_view> split(std::string_view text, char separator)
{
    std::vector<std::string_view> pieces;
    for (size_t begin = 0; begin < text.size();) {
        const size_t end = std::min(text.find(separator, begin), text.size());
        if (const std::string_view piece = trim(text.substr(begin, end - begin)); !piece.empty()) {
            pieces.push_back(piece);
        }
        begin = end + 1;
    }
    return pieces;
}

std::string join(std::span<const std::string> pieces, std::string_view separator)
{
    std::string text;
    for (const std::string& piece : pieces) {
        text.append(&piece == pieces.data() ? "" : separator).append(piece);
    }
    return text;
}

std::string to_upper(std::string_view text)
{
    std::string result(text);
    std::transform(result.begin(), result.end(), result.begin(), upper);
    return result;
}

bool equals_ignoring_case(std::string_view a, std::string_view b)
{
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](char x, char y) { return upper(x) == upper(y); });
}

bool consume_prefix(std::string_view& text, std::string_view prefix)
{
    const bool found = equals_ignoring_case(text.substr(0, prefix.size()), prefix);
    text.remove_prefix(found ? prefix.size() : 0);
    return found;
}

bool is_one_of(std::string_view word, std::string_view choices, char separator)
{
    for (size_t begin = 0; begin <= choices.size();) {
        const size_t end = std::min(choices.find(separator, begin), choices.size());
        if (equals_ignoring_case(word, choices.substr(begin, end - begin))) {
            return true;
        }
        begin = end + 1;
    }
    return false;
}

std::optional<double> parse_quantity(std::string_view text, std::span<const Unit> units)
{
    double number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    for (const auto& [spellings, scale] : units) {
        const double quantity = number * static_cast<double>(scale);
        if (error == std::errc() && is_one_of(trim({end, text.end()}), spellings) &&
            std::isfinite(quantity)) {
            return quantity;
        }
    }
    return std::nullopt;
}

std::optional<uint64_t> parse_amount(std::string_view text, std::span<const Unit> units,
                                     uint64_t min, uint64_t max)
{
    // A fraction of the smallest unit is a forgotten unit, and "1.024" may well mean 1024.
    const bool has_point = text.find('.') != std::string_view::npos;
    const double quantity =
        parse_quantity(text, has_point ? units.first(units.size() - 1) : units).value_or(-1);
    if (quantity < 0 || quantity >= 0x1p63) {
        return std::nullopt;
    }
    const auto amount = static_cast<uint64_t>(std::llround(quantity));
    return amount >= min && amount <= max ? std::optional(amount) : std::nullopt;
}

size_t utf8_length(std::string_view bytes)
{
    Utf8Reader reader;
    for (std::string_view rest = bytes; !rest.empty();) {
        if (const size_t length = bytes.size() - rest.size(); reader.take(rest) == 0) {
            return length;
        }
    }
    return bytes.size();
}

std::string printable(std::string_view text)
{
    Utf8Reader reader;
    std::string shown;
    while (!text.empty()) {
        const std::string_view before = text;
        const char32_t c = reader.take(text);
        const bool is_control = c < ' ' || (c >= 0x7f && c < 0xa0) || c == 0xfffe || c == 0xffff;
        shown += is_control ? "?" : before.substr(0, before.size() - text.size());
    }
    return shown;
}

size_t edit_distance(std::string_view a, std::string_view b)
{
    // The last three rows of the usual table, whose cell (i, j) compares prefixes of those lengths.
    std::vector<size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    std::vector<size_t> above = row;
    std::vector<size_t> two_above = row;
    for (size_t i = 1; i <= a.size(); ++i) {
        two_above.swap(above);
        above.swap(row);
        row[0] = i;
        for (size_t j = 1; j <= b.size(); ++j) {
            const size_t replace = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
            row[j] = std::min({replace, above[j] + 1, row[j - 1] + 1});
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                row[j] = std::min(row[j], two_above[j - 2] + 1);
            }
        }
    }
    return row.back();
}

} // namespace weft
