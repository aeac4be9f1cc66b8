#include "tools/run/command.h"

#include <unistd.h>

#include <cstdlib>
#include <sstream>

namespace weft::run {
namespace {

using Path = std::filesystem::path;

bool is_program(const Path& path)
{
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

} // namespace

std::vector<Path> directories_in(const char* variable)
{
    const char* value = std::getenv(variable);
    std::istringstream list(value != nullptr ? value : "");
    std::vector<Path> directories;
    for (std::string one; std::getline(list, one, ':');)
        directories.emplace_back(one);
    return directories;
}

Path find_program(const Path& word)
{
    if (word.has_parent_path())
        return is_program(word) ? word : Path();
    for (const Path& directory : directories_in("PATH"))
        if (is_program(directory / word))
            return directory / word;
    return {};
}

} // namespace weft::run
