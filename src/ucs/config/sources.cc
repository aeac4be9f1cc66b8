#include "ucs/config/sources.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"
#include "ucs/config/machine.h"
#include "ucs/config/secret.h"
#include "ucs/config/setting.h"
#include "ucs/config/text_file.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>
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
constexpr size_t most_lines = 4096; ///< Not counting comments and empty ones.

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

/// Whether `key` is one word, and so holds no part of a value whose "=" is missing.
bool is_word(std::string_view key)
{
    return std::all_of(key.begin(), key.end(), [](char c) {
        return c == '_' || (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
    });
}

/// A misspelling of the secret's name is not shown, since the secret may have run into it.
std::string origin_of_variable(std::string_view name)
{
    const bool is_suspect = resembles_secret(name) && !is_secret_name(to_upper(name));
    return is_suspect ? "a variable of the environment"
                      : "environment variable " + std::string(name);
}

/// The path of the library or program that holds this code.
std::string own_path()
{
    Dl_info info{};
    link_map* object = nullptr;
    dladdr1(reinterpret_cast<void*>(&own_path), &info, reinterpret_cast<void**>(&object),
            RTLD_DL_LINKMAP);
    if (object != nullptr && *object->l_name != '\0') {
        return object->l_name;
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

/// Takes a ucx.conf line by line. No message quotes a line, since any line may hold a secret.
class FileParser {
public:
    explicit FileParser(std::vector<std::string>& complaints) : complaints_(complaints) {}

    std::vector<Assignment> parse(std::string_view text, const std::string& path)
    {
        for (size_t number = 1; !text.empty(); ++number) {
            parse_line(trim(take_line(text)), path, number);
        }
        return std::move(assignments_);
    }

private:
    enum class Section { none, applies, for_others, unknown };

    void parse_line(std::string_view whole, const std::string& path, size_t number)
    {
        const std::string_view line = trim(without_comment(whole));
        if (line.empty()) {
            return;
        }
        origin_ = format("%s:%zu", path.c_str(), number);
        if (++lines_ > most_lines || line.size() > longest_value) {
            throw Error(UCS_ERR_INVALID_PARAM,
                        format("%s: apart from comments, a ucx.conf has at most %zu lines of at "
                               "most %zu bytes",
                               origin_.c_str(), most_lines, longest_value));
        }
        if (line.starts_with('[') && line.ends_with(']')) {
            section_ = Section::applies;
        } else if (section_ == Section::unknown && resembles_secret(line)) {
            throw Error(UCS_ERR_INVALID_PARAM,
                        origin_ + ": this secret would be skipped, since its section has a "
                                  "condition other than CPU vendor, CPU model and Product name");
        } else if (section_ == Section::none || section_ == Section::applies) {
            parse_pair(line, line.size() != whole.size());
        }
    }

    void parse_pair(std::string_view line, bool has_comment)
    {
        consume_prefix(line, "export ");
        const size_t separator = line.find_first_of("=:");
        const std::string_view key = unquote(line.substr(0, separator));
        const std::string_view value = separator == npos ? "" : unquote(line.substr(separator + 1));
        if (separator == npos) {
            ignore(line, "expected UCX_NAME=value");
        } else if (is_setting_name(key) && is_word(key)) {
            assign(to_upper(key), value, has_comment);
        } else if (const std::optional<bool> holds = machine().matches(key, value)) {
            section_ = *holds ? section_ : Section::for_others;
        } else if (section_ != Section::none && key.find('_') == npos) {
            // What follows is meant for some hardware, and nothing says that it is this machine's.
            section_ = Section::unknown;
            ignore(line, "the conditions are CPU vendor, CPU model and Product name, so the rest "
                         "of this section is skipped");
        } else {
            ignore(line, "the name of a setting is one word that starts with UCX_");
        }
    }

    void assign(std::string name, std::string_view value, bool has_comment)
    {
        // 'ucx_info -c' prints an empty secret, so that alone is no mistake.
        const bool is_empty_secret = is_secret_name(name) && value.empty();
        if (is_empty_secret && has_comment) {
            throw Error(UCS_ERR_INVALID_PARAM,
                        origin_ + ": the secret is empty, since what follows it is a comment; "
                                  "quote a secret that starts with # or ;");
        }
        empty_secret_line_ = is_empty_secret ? lines_ : empty_secret_line_;
        assignments_.push_back({std::move(name), std::string(value), origin_});
    }

    void ignore(std::string_view line, const char* why)
    {
        if (resembles_secret(line) || empty_secret_line_ == lines_ - 1) {
            reject_mistyped_secret(origin_);
        }
        complaints_.push_back(origin_ + ": ignoring this line: " + why);
    }

    const Machine& machine() { return machine_ ? *machine_ : machine_.emplace(Machine::detect()); }

    std::vector<std::string>& complaints_;
    std::vector<Assignment> assignments_;
    std::optional<Machine> machine_;
    Section section_ = Section::none;
    std::string origin_;
    size_t lines_ = 0;
    std::optional<size_t> empty_secret_line_; ///< Its value may have slipped onto the next line.
};

/// A pipe in one of the usual places may have no writer, and opening it would then block for ever.
TextFile read_unless_pipe(const std::string& path, IfUnreadable policy)
{
    struct stat status = {};
    if (policy == IfUnreadable::skip && stat(path.c_str(), &status) == 0 &&
        S_ISFIFO(status.st_mode)) {
        return {{}, ESPIPE, "it is a pipe"};
    }
    return read_text_file(path.c_str(), largest_config_file);
}

} // namespace

std::vector<Assignment> read_environment()
{
    std::vector<Assignment> found;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view variable = *entry;
        const std::string_view name = variable.substr(0, variable.find('='));
        if (name.size() < variable.size() && is_setting_name(name)) {
            found.push_back({to_upper(trim(name)),
                             std::string(unquote(variable.substr(name.size() + 1))),
                             origin_of_variable(name)});
        } else if (is_nearly_secret_name(name)) {
            reject_mistyped_secret("a variable of the environment");
        }
    }
    // The environment has no order, so UCX_TLS is made to beat ucx_tls.
    std::stable_partition(found.begin(), found.end(),
                          [](const Assignment& one) { return !one.origin.ends_with(one.name); });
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
    const TextFile file = read_unless_pipe(path, policy);
    if (file.error == 0) {
        return FileParser(complaints).parse(file.text, path);
    }
    // A closed directory, such as another user's home, hides whether there is a file at all.
    if (file.error == ENOENT || file.error == ENOTDIR ||
        (policy == IfUnreadable::skip && access(path.c_str(), F_OK) != 0)) {
        return {};
    }
    const std::string problem = "cannot read the settings in " + path + ": " + file.cause;
    // Going on without a file that is plainly meant for us could drop a secret or a list of
    // devices.
    if (policy == IfUnreadable::fail || file.error == EFBIG || file.error == EILSEQ) {
        throw Error(UCS_ERR_IO_ERROR, problem);
    }
    complaints.push_back(problem);
    return {};
}

} // namespace weft
