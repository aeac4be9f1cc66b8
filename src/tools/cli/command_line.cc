#include "tools/cli/command_line.h"

#include <getopt.h>

#include <algorithm>

namespace weft::cli {
namespace {

/// A grammar in the form that getopt_long() takes.
struct GetoptTables {
    explicit GetoptTables(const Grammar& grammar)
        // "+" stops at an operand, "-" returns it with the key 1, and ":" prints no complaints.
        : letters(grammar.style == Style::wrapper ? "+:" : "-:")
    {
        const int for_switch = grammar.style == Style::gflags ? optional_argument : no_argument;
        for (const auto& [key, long_name, value] : grammar.options) {
            if (key < first_long_key)
                letters.append(1, static_cast<char>(key)).append(value ? ":" : "");
            if (long_name)
                long_options.push_back(
                    {long_name, value ? required_argument : for_switch, nullptr, key});
        }
        long_options.push_back({});
    }

    std::string letters;
    std::vector<option> long_options;
};

const Option* find_option(const Grammar& grammar, int key)
{
    const auto found = std::find_if(grammar.options.begin(), grammar.options.end(),
                                    [&](const Option& option) { return option.key == key; });
    return found != grammar.options.end() ? &*found : nullptr;
}

/// `last_word` is the last that getopt_long() has finished with. That is an unknown long option,
/// but an unknown letter may be in the middle of the next word.
[[noreturn]] void refuse_unknown(const Grammar& grammar, const char* last_word)
{
    const bool is_letter = optopt != 0 && !find_option(grammar, optopt);
    const std::string word = is_letter ? Option{optopt}.name() : last_word;
    refuse((grammar.describe_unknown ? grammar.describe_unknown(word) : "unknown option " + word) +
           grammar.advice);
}

/// From what getopt_long() has just returned.
Argument argument_for(const Grammar& grammar, int key, const char* last_word)
{
    if (key == operand)
        return {{operand}, optarg};
    if (key == '?')
        refuse_unknown(grammar, last_word);
    const Option& option = *find_option(grammar, key == ':' ? optopt : key);
    const bool is_gflags = grammar.style == Style::gflags;
    const bool took_an_option = optarg == last_word && std::string_view(optarg).starts_with("--");
    if (key == ':' || (is_gflags && took_an_option))
        refuse(option.name() + " needs a value" + grammar.advice);
    return {option, optarg ? optarg : is_gflags ? "true" : ""};
}

} // namespace

void refuse(const std::string& reason)
{
    throw UsageError(reason);
}

std::string Option::name() const
{
    return key < first_long_key ? format("-%c", key) : format("--%s", long_name);
}

std::uint64_t Argument::number(std::uint64_t min, std::uint64_t max,
                               std::span<const Unit> units) const
{
    const std::optional<std::uint64_t> amount = parse_amount(value, units, min, max);
    if (!amount)
        reject("a whole number from " + std::to_string(min) + " to " + std::to_string(max));
    return *amount;
}

double Argument::real(double min, double max) const
{
    constexpr Unit no_unit[] = {{"", 1}};
    const std::optional<double> quantity = parse_quantity(value, no_unit);
    if (!quantity || *quantity < min || *quantity > max)
        reject(format("a number from %g to %g", min, max));
    return *quantity;
}

std::size_t Argument::choice(std::span<const char* const> names) const
{
    for (std::size_t i = 0; i < names.size(); ++i)
        if (equals_ignoring_case(value, names[i]))
            return i;
    reject("one of " + join(std::vector<std::string>(names.begin(), names.end()), ", "));
}

std::vector<Argument> Argument::split(char separator, std::size_t max) const
{
    std::vector<Argument> parts{{option, ""}};
    for (const char c : value) {
        if (c == separator)
            parts.push_back({option, ""});
        else
            parts.back().value += c;
    }
    if (parts.size() > max)
        reject("at most " + std::to_string(max) + " parts between '" + separator + "'");
    return parts;
}

void Argument::reject(const std::string& expected) const
{
    refuse("bad value '" + value + "' for " + option.name() + ": expected " + expected);
}

std::vector<Argument> parse(const Grammar& grammar, std::vector<std::string> words)
{
    words.emplace(words.begin()); // The program's name.
    std::vector<char*> argv(words.size() + 1);
    std::transform(words.begin(), words.end(), argv.begin(),
                   [](std::string& word) { return word.data(); });
    const int argc = static_cast<int>(words.size());

    const GetoptTables tables(grammar);
    std::vector<Argument> arguments;
    optind = 0; // getopt_long() forgets any earlier command line.
    for (int key = 0; (key = getopt_long(argc, argv.data(), tables.letters.c_str(),
                                         tables.long_options.data(), nullptr)) != -1;)
        arguments.push_back(argument_for(grammar, key, argv[optind - 1]));
    for (int i = optind; i < argc; ++i) // What follows "--", or a wrapper's command.
        arguments.push_back({{operand}, argv[i]});
    return arguments;
}

} // namespace weft::cli
