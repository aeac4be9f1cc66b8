#include "tools/run/mca.h"

#include "ucs/base/text.h"
#include "ucs/config/text_file.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace weft::run {
namespace {

using Path = std::filesystem::path;

constexpr std::size_t largest_parameter_file = std::size_t{1} << 20;
constexpr const char* site_file_name = "openmpi-mca-params.conf";

bool is_mca_option(std::string_view word)
{
    return word == "--mca" || word == "-mca" || word == "--gmca" || word == "-gmca" ||
           word == "--omca";
}

/// The command's launcher, or for a script the one that it most likely starts.
Path find_launcher(const Command& command)
{
    constexpr std::array names{"mpirun", "mpiexec", "orterun", "oshrun", "shmemrun"};
    for (const Path word : command)
        if (std::find(names.begin(), names.end(), word.stem()) != names.end())
            return find_program(word);
    return find_program("mpirun");
}

Path site_file(const Command& command)
{
    if (const char* directory = std::getenv("OPAL_SYSCONFDIR"))
        return Path(directory) / site_file_name;
    std::error_code ignored;
    const Path launcher = std::filesystem::canonical(find_launcher(command), ignored);
    const Path own = launcher.parent_path().parent_path() / "etc" / site_file_name;
    // Debian's, which turns UCX off, is outside its prefix.
    return !launcher.empty() && exists(own, ignored) ? own : Path("/etc/openmpi") / site_file_name;
}

std::optional<std::string> given_value(const Command& command, const std::string& name)
{
    if (const auto argument = find_mca_argument(command, name))
        return command[*argument];
    const char* value = std::getenv(("OMPI_MCA_" + name).c_str());
    return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

/// Strongest first.
std::vector<Path> parameter_files(const Command& command)
{
    std::vector<Path> files;
    const auto add = [&](std::string_view list) {
        for (const std::string_view file : split(list, ','))
            files.emplace_back(file);
    };
    for (std::size_t i = 1; i + 1 < command.size(); ++i)
        for (const char* option : {"--tune", "-tune", "--am", "-am"})
            if (command[i] == option)
                add(command[i + 1]);
    if (const auto list = given_value(command, "mca_base_param_files")) {
        add(*list);
        return files;
    }
    if (const char* home = std::getenv("HOME"))
        files.push_back(Path(home) / ".openmpi/mca-params.conf");
    files.push_back(site_file(command));
    return files;
}

/// A line is `NAME = VALUE`, or has options such as `--mca NAME VALUE`.
std::optional<std::string> value_on_line(std::string_view line, const std::string& name)
{
    line = trim(line.substr(0, line.find('#')));
    if (const std::size_t equals = line.find('=');
        equals != std::string_view::npos && trim(line.substr(0, equals)) == name)
        return std::string(unquote(line.substr(equals + 1)));
    const std::vector<std::string_view> pieces = split(line, ' ');
    const Command words(pieces.begin(), pieces.end());
    const auto argument = find_mca_argument(words, name);
    return argument ? std::optional<std::string>(unquote(words[*argument])) : std::nullopt;
}

std::optional<std::string> value_in_file(const Path& path, const std::string& name)
{
    std::optional<std::string> last;
    // Reading a pipe would take its text away from Open MPI.
    if (std::error_code ignored; !is_regular_file(path, ignored))
        return last;
    // Open MPI takes bytes that are not UTF-8, so such a file counts here too.
    const TextFile file = read_text_file(path.c_str(), largest_parameter_file);
    for (std::string_view text = file.text; !text.empty();)
        if (auto value = value_on_line(take_line(text), name))
            last = std::move(value);
    return last;
}

} // namespace

std::optional<std::size_t> find_mca_argument(const Command& command, std::string_view name)
{
    for (std::size_t i = 2; i < command.size(); ++i)
        if (is_mca_option(command[i - 2]) && command[i - 1] == name)
            return i;
    return std::nullopt;
}

std::string mca_value(const Command& command, const std::string& name)
{
    if (const auto given = given_value(command, name))
        return *given;
    for (const Path& file : parameter_files(command))
        if (const auto value = value_in_file(file, name))
            return *value;
    return {};
}

} // namespace weft::run
