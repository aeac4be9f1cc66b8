#include "ucs/config/text_file.h"

#include "ucs/base/text.h"

#include <cerrno>
#include <cstdio>
#include <memory>

namespace weft {
namespace {

struct FileCloser {
    void operator()(FILE* file) const { (void)std::fclose(file); }
};

void append_utf8(std::string& text, char32_t code)
{
    constexpr char32_t lead_bits[] = {0x00, 0xc0, 0xe0, 0xf0};
    int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>(lead_bits[trailing] | code >> (6 * trailing));
    while (trailing-- > 0) {
        text += static_cast<char>(0x80 | (code >> (6 * trailing) & 0x3f));
    }
}

/// `high` is the place, 0 or 1, of the high byte in each pair.
std::string from_utf16(std::string_view bytes, size_t high)
{
    std::string text;
    char32_t surrogate = 0;
    for (; bytes.size() >= 2; bytes.remove_prefix(2)) {
        const char32_t unit = static_cast<unsigned char>(bytes[high]) * 256U +
                              static_cast<unsigned char>(bytes[1 - high]);
        if ((unit & 0xfc00) == 0xd800) {
            surrogate = 0x10000 + ((unit & 0x3ff) << 10);
        } else {
            append_utf8(text, (unit & 0xfc00) == 0xdc00 ? surrogate + (unit & 0x3ff) : unit);
        }
    }
    return text;
}

std::string decode(std::string_view bytes)
{
    if (consume_prefix(bytes, "\xff\xfe")) {
        return from_utf16(bytes, 1);
    }
    if (consume_prefix(bytes, "\xfe\xff")) {
        return from_utf16(bytes, 0);
    }
    consume_prefix(bytes, "\xef\xbb\xbf");
    return std::string(bytes);
}

} // namespace

TextFile read_text_file(const char* path, size_t limit)
{
    const std::unique_ptr<FILE, FileCloser> file(std::fopen(path, "re"));
    if (!file) {
        return {{}, errno};
    }
    std::string bytes;
    while (std::feof(file.get()) == 0 && bytes.size() <= limit) {
        char chunk[1024];
        const size_t length = std::fread(chunk, 1, sizeof(chunk), file.get());
        if (std::ferror(file.get()) != 0) {
            return {{}, errno};
        }
        bytes.append(chunk, length);
    }
    return {decode(bytes), bytes.size() > limit ? EFBIG : 0};
}

} // namespace weft
