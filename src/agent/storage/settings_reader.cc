#include "agent/storage/settings_reader.h"

#include "ucs/base/text.h"

#include <algorithm>
#include <cstdlib>

namespace weft::agent {
namespace {

std::string listed(std::initializer_list<std::string_view> names)
{
    return join(std::vector<std::string>(names.begin(), names.end()), ", ");
}

} // namespace

SettingsReader::SettingsReader(std::string backend, const Settings& settings,
                               std::initializer_list<std::string_view> names)
    : backend_(std::move(backend)), settings_(settings)
{
    for (const auto& [name, value] : settings)
        if (std::find(names.begin(), names.end(), name) == names.end())
            throw Error(Errc::invalid_argument, "the " + backend_ + " back end has no setting '" +
                                                    name + "'; it has " + listed(names));
}

SettingsReader::Found SettingsReader::find(const std::string& name,
                                           std::initializer_list<const char*> variables) const
{
    const auto setting = settings_.find(name);
    if (setting == settings_.end() || setting->second.empty())
        return find_variable(variables);
    return {setting->second, "the " + backend_ + " setting '" + name + "'"};
}

SettingsReader::Found find_variable(std::initializer_list<const char*> variables)
{
    for (const char* variable : variables)
        if (const char* value = std::getenv(variable); value && *value)
            return {value, variable};
    return {};
}

bool SettingsReader::Found::flag() const
{
    if (!is_one_of(text, "true|false|"))
        reject("true or false");
    return equals_ignoring_case(text, "true");
}

std::uint64_t SettingsReader::Found::number(std::uint64_t fallback, std::uint64_t min,
                                            std::uint64_t max) const
{
    if (text.empty())
        return fallback;
    const std::optional<std::uint64_t> value = parse_amount(text, count_units, min, max);
    if (!value)
        reject("a whole number from " + std::to_string(min) + " to " + std::to_string(max));
    return *value;
}

std::string_view
SettingsReader::Found::choice(std::initializer_list<std::string_view> choices) const
{
    const auto* chosen =
        text.empty() ? choices.begin() : std::find(choices.begin(), choices.end(), text);
    if (chosen == choices.end())
        reject("one of " + listed(choices));
    return *chosen;
}

void SettingsReader::Found::reject(const std::string& expected) const
{
    throw Error(Errc::invalid_argument, source + " must be " + expected);
}

} // namespace weft::agent
