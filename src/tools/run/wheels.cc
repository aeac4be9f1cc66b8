#include "tools/run/wheels.h"

#include <glob.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace weft::run {
namespace {

using Path = std::filesystem::path;

/// NIXL's wheels, and the one that UCXX depends on.
constexpr const char* bundles = "{nixl*.libs/libucs-*,libucx/lib/libucs.so*}";

std::vector<Path> directories_in(const char* variable)
{
    const char* value = std::getenv(variable);
    std::istringstream list(value != nullptr ? value : "");
    std::vector<Path> directories;
    for (std::string one; std::getline(list, one, ':');)
        directories.emplace_back(one);
    return directories;
}

bool is_program(const Path& path)
{
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

/// As the shell would, or empty.
Path find_program(const Path& word)
{
    if (word.has_parent_path())
        return is_program(word) ? word : Path();
    for (const Path& directory : directories_in("PATH"))
        if (is_program(directory / word))
            return directory / word;
    return {};
}

/// The Python that `program` is, or that its first line names; or empty.
Path python_of(const Path& program)
{
    if (program.empty() || program.filename().string().starts_with("python"))
        return program;
    std::array<char, 256> line{};
    std::ifstream(program).getline(line.data(), line.size());
    std::istringstream words(line[0] == '#' && line[1] == '!' ? &line[2] : "");
    for (std::string word; words >> word;)
        if (Path(word).filename().string().starts_with("python"))
            return find_program(word);
    return {};
}

bool has_bundle(const Path& packages)
{
    glob_t found{};
    const bool has = glob((packages / bundles).c_str(), GLOB_BRACE, nullptr, &found) == 0;
    globfree(&found);
    return has;
}

/// Links are not followed: a virtual environment's Python is one.
bool has_wheels(const Path& python)
{
    std::vector<Path> places = directories_in("PYTHONPATH");
    places.push_back(python.parent_path() / "../{,local/}lib{,64}/python3*/{site,dist}-packages");
    if (const char* home = std::getenv("HOME"))
        places.push_back(Path(home) / ".local/lib/python3*/site-packages");
    for (const Path& packages : places)
        if (has_bundle(packages))
            return true;
    return false;
}

} // namespace

bool uses_wheels_with_openucx(char** command)
{
    for (; *command != nullptr; ++command)
        if (const Path python = python_of(find_program(*command)); !python.empty())
            return has_wheels(python);
    return false;
}

} // namespace weft::run
