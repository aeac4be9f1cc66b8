#include "ucs/config/text_file.h"

#include "ucs/base/text.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace weft {

TextFile read_text_file(const char* path, size_t limit)
{
    const Fd file(open(path, O_RDONLY | O_CLOEXEC));
    return file ? read_text_file(file, limit) : TextFile{{}, errno, errno_text(errno)};
}

TextFile read_text_file(const Fd& file, size_t limit)
{
    std::string bytes;
    for (ssize_t length = 1; length != 0 && bytes.size() <= limit;) {
        char chunk[4096];
        if (length = TEMP_FAILURE_RETRY(read(file.get(), chunk, sizeof(chunk))); length < 0) {
            return {{}, errno, errno_text(errno)};
        }
        bytes.append(chunk, static_cast<size_t>(length));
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
