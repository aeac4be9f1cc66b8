// Reading a small text file, however an editor saved it.
#pragma once

#include <cstddef>
#include <string>

namespace weft {

struct TextFile {
    std::string text; ///< UTF-8, with no byte-order mark.
    int error = 0;    ///< An errno value. With EFBIG, `text` holds the file's start.
};

/// Reads about `limit` bytes at most, in UTF-8 or UTF-16.
TextFile read_text_file(const char* path, size_t limit);

} // namespace weft
