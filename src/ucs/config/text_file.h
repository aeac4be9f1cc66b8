// Reading a text file of limited size.
#pragma once

#include "ucs/os/fd.h"

#include <cstddef>
#include <string>
#include <string_view>

namespace weft {

struct TextFile {
    std::string text;  ///< With no byte-order mark. With EFBIG or EILSEQ, the bytes that were read.
    int error = 0;     ///< An errno value: EFBIG past the limit, and EILSEQ if it is not UTF-8.
    std::string cause; ///< The error in words, which quote nothing from the file.
};

/// Reads a file or a pipe of UTF-8, and gives up soon after `limit` bytes.
TextFile read_text_file(const char* path, size_t limit);
TextFile read_text_file(const Fd& file, size_t limit);

/// Takes the first line off `text`, and returns it without its LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

} // namespace weft
