#include "tools/run/wheels.h"

#include <glob.h>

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

bool is_python(const Path& program)
{
    return program.filename().string().starts_with("python");
}

bool is_shell(const Path& program)
{
    return program.filename() == "sh" || program.filename() == "bash";
}

/// The Python or the shell that `program` is, or that its first line names; or empty.
Path interpreter_of(const Path& program)
{
    if (program.empty() || is_python(program) || is_shell(program))
        return program;
    std::array<char, 256> line{};
    std::ifstream(program).getline(line.data(), line.size());
    std::istringstream words(line[0] == '#' && line[1] == '!' ? &line[2] : "");
    for (std::string word; words >> word;)
        if (is_python(word) || is_shell(word))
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

bool uses_wheels_with_openucx(const Command& command)
{
    bool names_shell = false;
    for (const std::string& word : command) {
        const Path interpreter = interpreter_of(find_program(word));
        if (is_python(interpreter))
            return has_wheels(interpreter);
        names_shell = names_shell || is_shell(interpreter);
    }
    const Path usual_python = names_shell ? find_program("python3") : Path();
    return !usual_python.empty() && has_wheels(usual_python);
}

} // namespace weft::run
