#include "ucs/config/config.h"

#include "ucs/base/text.h"
#include "ucs/config/openucx_names.h"
#include "ucs/config/secret.h"
#include "ucs/config/sources.h"
#include "ucs/os/log.h"

#include <algorithm>

namespace weft {
namespace {

/// For bad lines, and again for unknown names. A file that is no ucx.conf at all would otherwise
/// flood the log.
constexpr size_t most_warnings = 20;
constexpr size_t longest_name = 100; ///< Well above that of any setting.

/// As much of a name or a value as a message has room for.
std::string excerpt(std::string_view text)
{
    return printable(text.substr(0, longest_name)) + (text.size() > longest_name ? "..." : "");
}

/// The first of the candidates that are fewest edits from a misspelt name. Empty if none is close.
std::string nearest_name(std::string_view name, const std::vector<std::string>& candidates)
{
    std::string nearest;
    size_t least = std::max<size_t>(2, name.size() / 3) + 1;
    for (const std::string& candidate : candidates) {
        // A name that only lacks its transport, such as PORT_RANGE, is as good as a near miss.
        const bool is_tail = candidate.ends_with(std::string("_").append(name));
        if (const size_t edits = is_tail ? 2 : edit_distance(name, candidate); edits < least) {
            least = edits;
            nearest = candidate;
        }
    }
    return nearest;
}

} // namespace

void log::configure(const Config& config)
{
    if (config.is_set(level_setting)) {
        set_level(static_cast<int>(config.get(level_setting)));
    }
    if (config.is_set(file_setting)) {
        redirect_to(config.get(file_setting));
    }
}

Config Config::defaults(Tables tables)
{
    Config config;
    config.tables_.assign(tables.begin(), tables.end());
    return config;
}

Config Config::read(Tables tables, std::string_view env_prefix, const char* filename)
{
    Config config = gather(tables, env_prefix, filename);
    config.check_names(); // First, so that one run shows the misspellings as well as a bad value.
    config.check_values();
    return config;
}

Config Config::read_part(Tables tables)
{
    Config config = gather(tables, {}, nullptr);
    config.check_values();
    return config;
}

Config Config::gather(Tables tables, std::string_view env_prefix, const char* filename)
{
    Config config = defaults(tables);
    const std::string prefix = to_upper(env_prefix);
    const std::vector<Assignment> environment = read_environment();
    std::vector<std::string> complaints;
    for (const std::string& path : usual_config_files(environment)) {
        config.take(read_config_file(path, IfUnreadable::skip, complaints), prefix);
    }
    if (filename != nullptr) {
        config.take(read_config_file(filename, IfUnreadable::fail, complaints), prefix);
    }
    config.take(environment, prefix);

    log::configure(config);
    if (complaints.size() > most_warnings) {
        complaints[most_warnings] =
            format("ignoring %zu more lines of settings", complaints.size() - most_warnings);
        complaints.resize(most_warnings + 1);
    }
    for (const std::string& complaint : complaints) {
        if (log::first_mention(complaint)) {
            log::warn("%s", complaint.c_str());
        }
    }
    return config;
}

bool Config::is_set(const Setting& setting) const
{
    return values_.contains(setting.name());
}

void Config::modify(std::string_view name, std::string_view value)
{
    name = unquote(name);
    consume_prefix(name, "UCX_");
    const std::string key = to_upper(name);
    const Value given{std::string(unquote(value)), "ucp_config_modify"};
    const std::vector<const Setting*> meant = settings_meant_by(key);
    const bool is_unknown =
        meant.empty() && !openucx::knows(key) && openucx::with_transports(key).empty();
    // With its arguments swapped, the name is the secret.
    if ((meant.empty() && resembles_secret(key)) || (is_unknown && resembles_secret(value)) ||
        (!is_secret_name(key) && holds_secret(value))) {
        reject_mistyped_secret("an argument of ucp_config_modify");
    }
    if (is_unknown) {
        warn_of_unknown(key, given.origin);
        throw Error(UCS_ERR_INVALID_PARAM, "cannot modify UCX_" + excerpt(key) +
                                               ": there is no such setting; " + advice_for(key));
    }
    for (const Setting* setting : meant) {
        given.check_for(*setting);
    }
    for (const Setting* setting : meant) {
        values_[setting->name()] = given;
    }
    if (meant.empty()) {
        values_[key] = given;
    }
}

void Config::Value::check_for(const Setting& setting) const
{
    try {
        setting.check(text);
    } catch (const Error& error) {
        const std::string shown = is_secret_name(setting.name()) ? "(hidden)" : excerpt(text);
        throw Error(UCS_ERR_INVALID_PARAM,
                    format("invalid value '%s' for UCX_%s (from %s): %s", shown.c_str(),
                           setting.name(), origin.c_str(), error.what()));
    }
}

const Setting* Config::find(std::string_view name) const
{
    for (const SettingTable* table : tables_) {
        for (const Setting* setting : table->settings) {
            if (name == setting->name()) {
                return setting;
            }
        }
    }
    return nullptr;
}

std::string_view Config::text_of(const Setting& setting) const
{
    const auto found = values_.find(setting.name());
    if (found == values_.end()) {
        return setting.default_text();
    }
    // The setting may belong to none of the tables, and then nothing has checked its value yet.
    found->second.check_for(setting);
    return found->second.text;
}

void Config::take(const std::vector<Assignment>& source, const std::string& prefix)
{
    const std::string inside = "UCX_" + prefix + "_";
    // A later prefix overrides an earlier one. Each assignment matches at most one.
    const std::string leaders[] = {"UCX_", inside, prefix + "_UCX_"};
    for (const std::string& leader : std::span(leaders, prefix.empty() ? 1 : 3)) {
        for (const Assignment& assignment : source) {
            std::string_view name = assignment.name;
            // Under the prefix TCP, a declared UCX_TCP_PORT_RANGE still means itself.
            const bool is_inside = name.starts_with(inside) && find(name.substr(4)) == nullptr;
            if (is_inside == (leader == inside) && consume_prefix(name, leader)) {
                if (!is_secret_name(name) && holds_secret(assignment.value)) {
                    reject_mistyped_secret("the value from " + assignment.origin);
                }
                values_[std::string(name)] = {assignment.value, assignment.origin};
            }
        }
    }
}

void Config::check_names() const
{
    size_t unknown = 0;
    for (const auto& [name, value] : values_) {
        if (find(name) != nullptr || is_secret_of_client(name)) {
            continue;
        }
        if (resembles_secret(name)) {
            reject_mistyped_secret("the name from " + value.origin);
        }
        if (!openucx::knows(name) && !openucx::is_bystander(name) && ++unknown <= most_warnings) {
            warn_of_unknown(name, value.origin);
        }
    }
    if (unknown > most_warnings && get(log::warn_unused_setting) &&
        log::first_mention("more unknown names")) {
        log::warn("%zu more UCX_ names are not settings", unknown - most_warnings);
    }
}

/// UCX_MPI_LISTENER_SECRET is no mistake in a program that reads its settings under another prefix.
bool Config::is_secret_of_client(std::string_view name) const
{
    return is_secret_name(name) &&
           (consume_prefix(name, "MPI_") || consume_prefix(name, "OSHMEM_")) &&
           find(name) != nullptr;
}

void Config::check_values() const
{
    for (const auto& [name, value] : values_) {
        if (const Setting* setting = find(name)) {
            value.check_for(*setting);
        }
    }
}

/// The setting of that name, or else those of the transports that have one by that name.
std::vector<const Setting*> Config::settings_meant_by(const std::string& name) const
{
    if (const Setting* setting = find(name)) {
        return {setting};
    }
    std::vector<const Setting*> meant;
    for (const std::string& full_name : openucx::with_transports(name)) {
        if (const Setting* setting = find(full_name)) {
            meant.push_back(setting);
        }
    }
    return meant;
}

std::string Config::advice_for(const std::string& name) const
{
    std::vector<std::string> candidates;
    for (const SettingTable* table : tables_) {
        for (const Setting* setting : table->settings) {
            candidates.emplace_back(setting->name());
        }
    }
    openucx::add_all_names(candidates);
    const std::string nearest = nearest_name(name.substr(0, longest_name), candidates);
    return nearest.empty() ? "'ucx_info -c -f' lists the settings"
                           : "did you mean UCX_" + nearest + "?";
}

void Config::warn_of_unknown(const std::string& name, const std::string& origin) const
{
    if (get(log::warn_unused_setting) && log::first_mention("UCX_" + name)) {
        log::warn("UCX_%s (from %s) is not a setting; %s (UCX_%s=n silences this warning)",
                  excerpt(name).c_str(), origin.c_str(), advice_for(name).c_str(),
                  log::warn_unused_setting.name());
    }
}

} // namespace weft
