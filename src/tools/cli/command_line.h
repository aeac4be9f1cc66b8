// The command line of every tool: which options exist, and how their values are spelt.
#pragma once

#include "ucs/base/text.h"

#include <stdexcept>

namespace weft::cli {

/// Input that the user has to correct.
class UsageError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Throws a UsageError.
[[noreturn]] void refuse(const std::string& reason);

/// The key of a word that is not an option.
inline constexpr int operand = 1;
/// An option's key is its letter. The keys of those that have only a long name start here.
inline constexpr int first_long_key = 256;

struct Option {
    int key;
    const char* long_name = nullptr;
    const char* value = nullptr; ///< What the help calls its value. Null for a switch.

    /// As the user writes it, such as "-t" or "--pair".
    std::string name() const;
};

/// An option or an operand that was given. The readers throw an error that names it and its value.
struct Argument {
    Option option;
    std::string value;

    /// A whole number within the bounds, which may end in one of `units`.
    std::uint64_t number(std::uint64_t min, std::uint64_t max,
                         std::span<const Unit> units = size_units) const;
    double real(double min, double max) const;
    /// The index of the value among `names`, whatever its letter case.
    std::size_t choice(std::span<const char* const> names) const;
    /// The value's parts between separators, of which there may be up to `max`.
    std::vector<Argument> split(char separator, std::size_t max = SIZE_MAX) const;

    [[noreturn]] void reject(const std::string& expected) const;
};

enum class Style {
    gnu,     ///< Options and operands come in any order.
    wrapper, ///< The first operand starts another program's command line, which is not parsed.
    gflags   ///< A switch is "true" unless written --name=VALUE, and no option is another's value.
};

struct Grammar {
    std::span<const Option> options;
    Style style = Style::gnu;
    /// Words the complaint about an unknown option, for a tool that must hide part of it.
    std::string (*describe_unknown)(const std::string& word) = nullptr;
    /// What follows each complaint, such as how to get help.
    const char* advice = "";
};

/// The arguments in their order. `words` lacks the program's name. Refuses an unknown option, and
/// one without its value. Only one thread may call it at a time.
std::vector<Argument> parse(const Grammar& grammar, std::vector<std::string> words);

} // namespace weft::cli
