// Config::print. Whatever the flags, the output can be read back as a ucx.conf.
#include "ucs/base/text.h"
#include "ucs/config/config.h"
#include "ucs/config/openucx_names.h"
#include "ucs/config/secret.h"

namespace weft {
namespace {

constexpr size_t comment_width = 80;

std::string wrapped_comment(std::string_view paragraph)
{
    std::string done;
    std::string line = "#";
    for (const std::string_view word : split(paragraph, ' ')) {
        if (line.size() > 1 && line.size() + 1 + word.size() > comment_width) {
            done.append(line).append("\n");
            line.resize(1);
        }
        line.append(" ").append(word);
    }
    return done + line + "\n";
}

std::string banner(const char* title)
{
    return format("#\n# %s\n#\n\n", title);
}

std::string description(const Setting& setting)
{
    std::string text;
    for (const std::string_view paragraph : split(setting.help(), '\n')) {
        text += wrapped_comment(paragraph);
    }
    return text + wrapped_comment("Takes: " + setting.syntax()) +
           wrapped_comment("Default: " + setting.canonical(setting.default_text()));
}

std::string assignment(const char* name, const std::string& value)
{
    const bool reads_as_comment =
        value.find(" #") != std::string::npos || value.find(" ;") != std::string::npos;
    return format(reads_as_comment ? "UCX_%s=\"%s\"\n" : "UCX_%s=%s\n", name, value.c_str());
}

std::string entry(const Setting& setting, std::string_view text, ucs_config_print_flags_t flags)
{
    const bool is_secret = is_secret_name(setting.name()) && !text.empty();
    const std::string value = is_secret ? "(hidden)" : setting.canonical(text);
    const bool commented = is_secret || ((flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT) != 0 &&
                                         value == setting.canonical(setting.default_text()));
    const std::string line = std::string(commented ? "# " : "") + assignment(setting.name(), value);
    return (flags & UCS_CONFIG_PRINT_DOC) != 0 ? description(setting) + line + "\n" : line;
}

} // namespace

void Config::print(FILE* stream, const char* title, ucs_config_print_flags_t flags) const
{
    std::string text =
        (flags & UCS_CONFIG_PRINT_HEADER) != 0 && title != nullptr ? banner(title) : "";
    if ((flags & UCS_CONFIG_PRINT_CONFIG) != 0) {
        const bool has_doc = (flags & UCS_CONFIG_PRINT_DOC) != 0;
        for (const SettingTable* table : tables_) {
            text += has_doc ? banner(table->title) : "";
            for (const Setting* setting : table->settings) {
                text += entry(*setting, text_of(*setting), flags);
            }
        }
        text += unused_lines(has_doc);
    }
    (void)std::fputs(text.c_str(), stream);
}

/// Clients read back what they have set, whether or not it matters to Weft.
std::string Config::unused_lines(bool has_doc) const
{
    std::string lines;
    for (const auto& [name, value] : values_) {
        const bool known = openucx::knows(name) || !openucx::with_transports(name).empty();
        if (known && find(name) == nullptr) {
            lines += assignment(name.c_str(), value.text.substr(0, value.text.find('\n')));
        }
    }
    return has_doc && !lines.empty()
               ? banner("OpenUCX settings that are set and have no effect on Weft") + lines
               : lines;
}

} // namespace weft
