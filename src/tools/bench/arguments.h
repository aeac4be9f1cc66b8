// The syntax of the command line: which options exist, and how their values are spelt.
#pragma once

#include "tools/cli/command_line.h"

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace weft::bench {

using cli::refuse;

/// The options that were given, as `--name value` or `--name=value`. A flag needs no value. The
/// readers take a name without its dashes, and fall back on the default that --help shows.
class Arguments {
public:
    explicit Arguments(const std::vector<std::string>& words);

    bool has(const std::string& name) const { return given_.contains(name); }
    std::string text(const std::string& name) const;
    bool flag(const std::string& name) const;
    /// It may end in K, M or G, which are powers of 1024.
    std::uint64_t number(const std::string& name, std::uint64_t min, std::uint64_t max) const;
    /// The index of the value among `choices`, whatever its letter case.
    std::size_t choice(const std::string& name, std::initializer_list<const char*> choices) const;

    /// Refuses options that belong to another back end, since they would do nothing.
    void require_only(std::string_view backend) const;

private:
    cli::Argument argument(const std::string& name) const;

    std::map<std::string, std::string> given_;
};

void print_usage();

} // namespace weft::bench
