#include "ucs/config/text_file.h"

#include "ucs/base/text.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>

namespace weft {
namespace {

struct FileCloser {
    void operator()(FILE* file) const { (void)std::fclose(file); }
};

TextFile unreadable(int error)
{
    return {{}, error, errno_text(error)};
}

} // namespace

TextFile read_text_file(const char* path, size_t limit)
{
    const std::unique_ptr<FILE, FileCloser> file(std::fopen(path, "re"));
    if (!file) {
        return unreadable(errno);
    }
    std::string bytes;
    while (std::feof(file.get()) == 0 && bytes.size() <= limit) {
        char chunk[1024];
        const size_t length = std::fread(chunk, 1, sizeof(chunk), file.get());
        if (std::ferror(file.get()) != 0) {
            return unreadable(errno);
        }
        bytes.append(chunk, length);
    }
    if (bytes.size() > limit) {
        return {std::move(bytes), EFBIG, "it is too large; the limit is " + size_text(limit)};
    }
    std::string_view text = bytes;
    consume_prefix(text, "\ufeff");
    if (const std::string_view good = text.substr(0, utf8_length(text)); good != text) {
        const auto line = std::count(good.begin(), good.end(), '\n') + 1;
        return {std::string(text), EILSEQ,
                format("line %td is not UTF-8 text; save the file as UTF-8", line)};
    }
    return {std::string(text), 0, {}};
}

std::string_view take_line(std::string_view& text)
{
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    consume_prefix(text, "\r");
    consume_prefix(text, "\n");
    return line;
}

} // namespace weft
