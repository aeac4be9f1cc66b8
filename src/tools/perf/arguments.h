// The syntax of the command line: which options exist, and how their values are spelt.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::perf {

/// Keys of what has no option letter.
enum Key : char {
    key_host = 1,
    key_pair,
    key_sweep,
    key_timeout,
    key_json,
    key_csv,
    key_plot,
    key_label
};

/// One option with its value. The readers throw an error that names both.
struct Argument {
    char key;
    std::string value;

    /// An integer within the bounds. It may end in K, M or G, which are powers of 1024.
    std::uint64_t number(std::uint64_t min, std::uint64_t max) const;
    double real(double min, double max) const;
    /// The index of the value among `names`.
    std::size_t choice(std::span<const char* const> names) const;
    /// The value's parts between separators, of which there may be up to `max`.
    std::vector<Argument> split(char separator, std::size_t max = SIZE_MAX) const;

    [[noreturn]] void reject(const std::string& expected) const;
};

/// Turns words into options, refusing unknown ones and those that need special hardware.
std::vector<Argument> parse_arguments(std::vector<std::string> words);

/// An option as the user writes it, such as "-t" or "--pair".
std::string option_name(char key);

void print_usage();

} // namespace weft::perf
