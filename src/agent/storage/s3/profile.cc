#include "agent/storage/s3/profile.h"

#include "ucs/base/text.h"
#include "ucs/config/text_file.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <sstream>

namespace weft::agent::s3 {
namespace {

constexpr std::size_t max_file_size = 4 << 20;
constexpr std::size_t max_key_size = 256;
constexpr const char* blanks = " \t";

std::string home_directory()
{
    if (const std::string home = find_variable({"HOME"}).text; !home.empty())
        return home;
    std::array<char, 16384> strings{};
    passwd entry{};
    passwd* found = nullptr;
    getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
    return found ? found->pw_dir : "";
}

std::string shared_file(const char* variable, const char* usual)
{
    const std::string named = find_variable({variable}).text;
    const std::string path = named.empty() ? usual : named;
    return path.starts_with("~/") ? home_directory() + path.substr(1) : path;
}

/// A comment starts a line, or follows a blank. Elsewhere a value may hold '#' or ';'.
std::string_view without_comment(std::string_view line)
{
    for (std::size_t at = 0; (at = line.find_first_of("#;", at)) != std::string_view::npos; at++)
        if (at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t')
            return line.substr(0, at);
    return line;
}

/// With single spaces and no quotes, as in "profile my work".
std::string section_name(std::string text)
{
    std::erase_if(text, [](char c) { return c == '"' || c == '\''; });
    std::istringstream words(text);
    std::string name;
    for (std::string word; words >> word;)
        name += (name.empty() ? "" : " ") + word;
    return name;
}

/// Errors give a line's number and never its text, which may hold a secret.
class Parser {
public:
    explicit Parser(const std::string& path) : path_(path) {}

    std::map<std::string, Profile::Section> parse(const TextFile& file)
    {
        if (file.error == EFBIG)
            refuse("it is longer than the limit of " + size_text(max_file_size));
        if (file.error == EILSEQ)
            refuse("it is not UTF-8 text; save it as UTF-8");
        for (std::string_view rest = file.text; !rest.empty();) {
            const std::string_view line = take_line(rest);
            number_++;
            if (const std::string_view words = trim(without_comment(line)); words.starts_with('['))
                begin_section(words);
            else if (!words.empty())
                add_setting(words, line.find_first_not_of(blanks));
        }
        return std::move(sections_);
    }

private:
    [[noreturn]] void refuse(const std::string& cause) const
    {
        const std::string line = number_ == 0 ? "" : "line " + std::to_string(number_) + " of ";
        throw Error(Errc::invalid_argument, "cannot use " + line + path_ + ": " + cause);
    }

    void begin_section(std::string_view line)
    {
        const std::size_t end = line.find(']');
        if (end == std::string::npos || !trim(without_comment(line.substr(end + 1))).empty())
            refuse("expected a section such as [default], alone on its line");
        section_ = &sections_[section_name(std::string(line.substr(1, end - 1)))];
        group_.clear();
    }

    void add_setting(std::string_view line, std::size_t indent)
    {
        const std::size_t divide = line.find_first_of("=:");
        std::string key(trim(line.substr(0, divide)));
        if (divide == std::string::npos || key.empty() || key.size() > max_key_size ||
            key.find_first_of(blanks) != std::string::npos)
            refuse("expected NAME = VALUE");
        if (!section_)
            refuse("it comes before any section; put a line such as [default] above it");
        std::transform(key.begin(), key.end(), key.begin(),
                       [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
        const std::string value(trim(line.substr(divide + 1)));
        const std::string source = key + " in " + path_;
        if (!group_.empty() && indent > group_indent_) {
            key = group_ + '.' + key;
        } else {
            group_ = value.empty() ? key : "";
            group_indent_ = indent;
        }
        (*section_)[key] = {value, source};
    }

    const std::string& path_;
    std::size_t number_ = 0;
    std::map<std::string, Profile::Section> sections_;
    Profile::Section* section_ = nullptr;
    /// The key with no value, such as "s3", that more indented lines are under.
    std::string group_;
    std::size_t group_indent_ = 0;
};

bool has_endpoint(const Profile::Section& section)
{
    return section.contains("endpoint_url") || section.contains("s3.endpoint_url") ||
           section.contains("services");
}

} // namespace

Profile::Found find_in(const Profile::Section& section, const std::string& key)
{
    const auto found = section.find(key);
    return found != section.end() ? found->second : Profile::Found{};
}

Profile::Profile()
    : config_path_(shared_file("AWS_CONFIG_FILE", "~/.aws/config")),
      credentials_path_(shared_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
{
    const Found named = find_variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"});
    name_ = named.text.empty() ? "default" : section_name(named.text);
    config_file_ = read(config_path_, !find_variable({"AWS_CONFIG_FILE"}).text.empty());
    Sections credentials_file = read(credentials_path_, false);

    auto in_config = config_file_.find("profile " + name_);
    if (in_config == config_file_.end() && name_ == "default")
        in_config = config_file_.find(name_);
    if (in_config != config_file_.end()) {
        config_ = in_config->second;
    } else if (!named.text.empty() && !credentials_file.contains(name_)) {
        require_readable();
        throw Error(Errc::invalid_argument, named.source + " names the profile '" + name_ +
                                                "', but there is no [profile " + name_ + "] in " +
                                                config_path_ + " and no [" + name_ + "] in " +
                                                credentials_path_ + "; add it, or name another");
    }
    credentials_ = std::move(credentials_file[name_]);
}

Profile::Sections Profile::read(const std::string& path, bool must_exist)
{
    const TextFile file = read_text_file(path.c_str(), max_file_size);
    if (file.error == 0 || file.error == EFBIG || file.error == EILSEQ)
        return Parser(path).parse(file);
    const bool is_absent = file.error == ENOENT || file.error == ENOTDIR;
    if (must_exist || !is_absent)
        unreadable_.emplace(is_absent ? Errc::not_found : Errc::denied,
                            "cannot read " + path + ": " + file.cause +
                                "; name another file, or /dev/null for none, in "
                                "AWS_CONFIG_FILE or AWS_SHARED_CREDENTIALS_FILE");
    return {};
}

Profile::Found Profile::find(const std::string& key) const
{
    return find_in(credentials_, key).or_else(find_in(config_, key));
}

Profile::Found Profile::endpoint() const
{
    Found for_s3;
    if (const Found services = find("services"); !services.text.empty()) {
        const auto section = config_file_.find("services " + section_name(services.text));
        if (section == config_file_.end())
            services.reject("the name of a [services NAME] section of " + config_path_);
        for_s3 = find_in(section->second, "s3.endpoint_url");
        if (const Found stray = find_in(section->second, "endpoint_url");
            for_s3.text.empty() && !stray.text.empty())
            stray.reject("indented under a line 's3 =' in a [services NAME] section");
    }
    // The last is where the CLI's endpoint plug-in, which many providers' guides use, has it.
    return for_s3.or_else(find("endpoint_url")).or_else(find("s3.endpoint_url"));
}

void Profile::require_readable() const
{
    if (unreadable_)
        throw Error(*unreadable_);
}

void Profile::require_no_stray_endpoint() const
{
    require_readable();
    const auto bare = config_file_.find(name_);
    if (bare != config_file_.end() && has_endpoint(bare->second) && !has_endpoint(config_))
        throw Error(Errc::invalid_argument,
                    "the endpoint under [" + name_ + "] in " + config_path_ +
                        " belongs to no profile; put it under [profile " + name_ + "]");
}

std::string Profile::place_for_keys() const
{
    return "a profile [" + name_ + "] to " + credentials_path_;
}

} // namespace weft::agent::s3
