#pragma once

#include <weft/agent.hpp>

#include <initializer_list>

namespace weft::agent {

/// A back end's settings, or the environment variables that stand in for them.
class SettingsReader {
public:
    /// Refuses any setting that is not among `names`.
    SettingsReader(std::string backend, const Settings& settings,
                   std::initializer_list<std::string_view> names);

    /// A value and the name that it was found under.
    struct Found {
        std::string text; ///< Empty if there is none.
        std::string source;

        Found or_else(const Found& other) const { return text.empty() ? other : *this; }

        /// "true" or "false", in any letter case. Nothing is false.
        bool flag() const;
        /// It may end in K, M or G, which are powers of 1024.
        std::uint64_t number(std::uint64_t fallback, std::uint64_t min, std::uint64_t max) const;
        /// One of `choices`, of which the first is the default.
        std::string_view choice(std::initializer_list<std::string_view> choices) const;
        /// The error leaves the value out, since that may be a secret.
        [[noreturn]] void reject(const std::string& expected) const;
    };

    /// The setting, or else the first of `variables` that is not empty.
    Found find(const std::string& name, std::initializer_list<const char*> variables = {}) const;

private:
    std::string backend_;
    const Settings& settings_;
};

SettingsReader::Found find_variable(std::initializer_list<const char*> variables);

} // namespace weft::agent
