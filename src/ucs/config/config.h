// The values of settings, gathered from files, the environment and ucp_config_modify.
// docs/settings.md describes the sources and the syntax.
#pragma once

#include "ucs/base/error.h"
#include "ucs/config/setting.h"

#include <ucs/config/types.h>

#include <cstdio>
#include <functional>
#include <map>

namespace weft {

struct Assignment;

/// Whatever takes a value throws Error(UCS_ERR_INVALID_PARAM) if it is bad, naming the setting,
/// where the value came from and what the setting accepts.
class Config {
public:
    /// The tables must outlive the Config; the list of them need not.
    using Tables = std::span<const SettingTable* const>;

    static Config defaults(Tables tables);

    /// Reads the usual files, then `filename` if it exists, then the environment. It applies the
    /// log's settings at once, so that its own warnings obey them.
    static Config read(Tables tables, std::string_view env_prefix = {},
                       const char* filename = nullptr);
    /// For a layer that has only some of the tables, and so cannot tell which names are misspelt.
    static Config read_part(Tables tables);

    /// The value, in the type of the setting's kind. This parses text: keep it off the data path.
    template <typename Kind>
    auto get(const Kind& setting) const
    {
        return setting.parse(text_of(setting));
    }

    /// Whether any source gave the setting a value, even one that equals the default.
    bool is_set(const Setting& setting) const;

    /// Also throws for a name that neither Weft nor OpenUCX knows. A failure changes nothing.
    void modify(std::string_view name, std::string_view value);

    void print(FILE* stream, const char* title, ucs_config_print_flags_t flags) const;

private:
    struct Value {
        std::string text;
        std::string origin;

        /// Throws unless `setting` takes this value.
        void check_for(const Setting& setting) const;
    };

    static Config gather(Tables tables, std::string_view env_prefix, const char* filename);
    const Setting* find(std::string_view name) const;
    std::string_view text_of(const Setting& setting) const;
    void take(const std::vector<Assignment>& source, const std::string& prefix);
    void check_names() const;
    bool is_secret_of_client(std::string_view name) const;
    void check_values() const;
    std::vector<const Setting*> settings_meant_by(const std::string& name) const;
    std::string advice_for(const std::string& name) const;
    void warn_of_unknown(const std::string& name, const std::string& origin) const;
    std::string unused_lines(bool has_doc) const;

    std::vector<const SettingTable*> tables_;
    /// Only what a source has set, by name. Names that no table declares are here too.
    std::map<std::string, Value, std::less<>> values_;
};

namespace log {

/// The choices are in the order of ucs_log_level_t.
inline constexpr EnumSetting level_setting{
    "LOG_LEVEL", "warn", "The least severe kind of message to log.",
    "fatal|error|warn|diag|info|debug|trace|req|data|async|func|poll"};
inline constexpr StringSetting file_setting{
    "LOG_FILE", "stderr",
    "Where the log goes: stdout, stderr, or a file to append to. In a file's name, %p stands for "
    "the process ID and %h for the host name."};
inline constexpr BoolSetting warn_unused_setting{"WARN_UNUSED_ENV_VARS", "y",
                                                 "Warn about a UCX_ name that is not a setting."};

inline constexpr const Setting* setting_list[] = {&level_setting, &file_setting,
                                                  &warn_unused_setting};
inline constexpr SettingTable settings{"Logging", setting_list};

/// Applies the level and the file where `config` sets them. The log belongs to the whole process,
/// so a configuration that is silent about them does not undo an earlier one.
void configure(const Config& config);

} // namespace log
} // namespace weft
