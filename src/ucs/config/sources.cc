#include "ucs/config/sources.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"
#include "ucs/config/machine.h"
#include "ucs/config/text_file.h"
#include "ucs/sys/fork.h"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <optional>

namespace weft {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t largest_config_file = size_t{1} << 20;

/// Whether `name` is UCX_SOMETHING or PREFIX_UCX_SOMETHING, in any letter case.
bool is_setting_name(std::string_view name)
{
    while (!consume_prefix(name, "UCX_")) {
        const size_t underscore = name.find('_');
        if (underscore == npos) {
            return false;
        }
        name.remove_prefix(underscore + 1);
    }
    return true;
}

/// The path of the library or program that holds this code.
std::string own_path()
{
    const char* library = "";
    const auto visit = [](dl_phdr_info* object, size_t, void* result) {
        const auto here = reinterpret_cast<uintptr_t>(&own_path) - object->dlpi_addr;
        const bool found = std::any_of(
            object->dlpi_phdr, object->dlpi_phdr + object->dlpi_phnum, [&](const auto& segment) {
                return segment.p_type == PT_LOAD && here - segment.p_vaddr < segment.p_memsz;
            });
        if (found) {
            *static_cast<const char**>(result) = object->dlpi_name;
        }
        return found ? 1 : 0;
    };
    visit_libraries(visit, static_cast<void*>(&library));
    if (*library != '\0') {
        return library;
    }
    char program[PATH_MAX];
    const ssize_t length = readlink("/proc/self/exe", program, sizeof(program));
    return {program, static_cast<size_t>(std::max<ssize_t>(length, 0))};
}

/// A comment starts with # or ; at the start of the line or after a space, outside quotes.
std::string_view without_comment(std::string_view line)
{
    for (size_t i = 0; i < line.size(); ++i) {
        const char c = line[i];
        if ((c == '"' || c == '\'') && line.find(c, i + 1) != npos) {
            i = line.find(c, i + 1);
        } else if ((c == '#' || c == ';') &&
                   (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t')) {
            return line.substr(0, i);
        }
    }
    return line;
}

/// Takes a ucx.conf line by line.
class FileParser {
public:
    explicit FileParser(std::vector<std::string>& complaints) : complaints_(complaints) {}

    void parse_line(std::string_view line, const std::string& origin)
    {
        line = trim(without_comment(trim(line)));
        if (line.starts_with('[') && line.ends_with(']')) {
            applies_ = true;
            in_section_ = true;
        } else if (!line.empty() && applies_) {
            parse_pair(line, origin);
        }
    }

    std::vector<Assignment> finish() { return std::move(assignments_); }

private:
    void parse_pair(std::string_view line, const std::string& origin)
    {
        consume_prefix(line, "export ");
        const size_t separator = line.find_first_of("=:");
        if (separator == npos) {
            complain(origin, line, "expected UCX_NAME=value");
            return;
        }
        const std::string_view key = unquote(line.substr(0, separator));
        const std::string_view value = unquote(line.substr(separator + 1));
        if (is_setting_name(key)) {
            assignments_.push_back({to_upper(key), std::string(value), origin});
        } else if (const std::optional<bool> holds = machine().matches(key, value)) {
            applies_ = *holds;
        } else if (in_section_ && key.find('_') == npos) {
            // What follows is meant for some hardware, and nothing says that it is this machine's.
            applies_ = false;
            complain(origin, line,
                     "the conditions are CPU vendor, CPU model and Product name, so the rest of "
                     "this section is skipped");
        } else {
            complain(origin, line, "the name of a setting starts with UCX_");
        }
    }

    void complain(const std::string& origin, std::string_view line, const char* why)
    {
        complaints_.push_back(origin + ": ignoring '" + std::string(line) + "': " + why);
    }

    const Machine& machine()
    {
        if (!machine_) {
            machine_ = Machine::detect();
        }
        return *machine_;
    }

    std::vector<std::string>& complaints_;
    std::vector<Assignment> assignments_;
    std::optional<Machine> machine_;
    bool in_section_ = false;
    bool applies_ = true;
};

std::vector<Assignment> parse_config(std::string_view text, const std::string& path,
                                     std::vector<std::string>& complaints)
{
    FileParser parser(complaints);
    for (size_t number = 1; !text.empty(); ++number) {
        const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
        parser.parse_line(line, format("%s:%zu", path.c_str(), number));
        text.remove_prefix(line.size());
        consume_prefix(text, "\r");
        consume_prefix(text, "\n");
    }
    return parser.finish();
}

} // namespace

std::vector<Assignment> read_environment()
{
    std::vector<Assignment> found;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view variable = *entry;
        const std::string_view name = variable.substr(0, variable.find('='));
        if (name.size() < variable.size() && is_setting_name(name)) {
            Assignment assignment{to_upper(trim(name)),
                                  std::string(unquote(variable.substr(name.size() + 1))),
                                  std::string("environment variable ").append(name)};
            // The environment has no order, so UCX_TLS is made to beat ucx_tls.
            const auto place = assignment.name == name ? found.end() : found.begin();
            found.insert(place, std::move(assignment));
        }
    }
    return found;
}

std::vector<std::string> usual_config_files(const std::vector<Assignment>& environment)
{
    std::vector<std::string> files{"/etc/ucx/ucx.conf"};
    const std::string own = own_path();
    if (const size_t slash = own.rfind('/'); slash != npos) {
        files.push_back(own.substr(0, slash) + "/../etc/ucx/ucx.conf");
    }
    if (const char* home = secure_getenv("HOME")) {
        files.push_back(std::string(home) + "/ucx.conf");
    }
    const auto directory = std::find_if(environment.rbegin(), environment.rend(),
                                        [](const auto& a) { return a.name == "UCX_CONFIG_DIR"; });
    if (directory != environment.rend() && !directory->value.empty()) {
        files.push_back(directory->value + "/ucx.conf");
    }
    files.emplace_back("./ucx.conf");
    return files;
}

std::vector<Assignment> read_config_file(const std::string& path, IfUnreadable policy,
                                         std::vector<std::string>& complaints)
{
    const TextFile file = read_text_file(path.c_str(), largest_config_file);
    if (file.error == 0) {
        return parse_config(file.text, path, complaints);
    }
    // A closed directory, such as another user's home, hides whether there is a file at all.
    if (file.error == ENOENT || file.error == ENOTDIR ||
        (policy == IfUnreadable::skip && access(path.c_str(), F_OK) != 0)) {
        return {};
    }
    const std::string problem =
        "cannot read the settings in " + path + ": " + errno_text(file.error);
    if (policy == IfUnreadable::fail) {
        throw Error(UCS_ERR_IO_ERROR, problem);
    }
    complaints.push_back(problem);
    return {};
}

} // namespace weft
