#include "ucs/config/setting.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"

#include <algorithm>
#include <optional>

namespace weft {
namespace {

constexpr Unit time_units[] = {{"h", 3'600'000'000'000},   {"m|min", 60'000'000'000},
                               {"s||sec", 1'000'000'000},  {"ms|msec", 1'000'000},
                               {"us|usec|\u00b5s", 1'000}, {"ns|nsec", 1}};

constexpr const char* size_syntax = "a size such as 512, 8K or 1.5M";
constexpr const char* list_syntax =
    "all, names separated by commas, or ^ and the names to leave out";
constexpr uint64_t longest_range = 1024;
constexpr size_t longest_list = 4096;

std::optional<bool> to_bool(std::string_view word)
{
    if (is_one_of(word, "y|yes|on|true|1")) {
        return true;
    }
    return is_one_of(word, "n|no|off|false|0") ? std::optional(false) : std::nullopt;
}

std::optional<uint64_t> to_number(std::string_view text)
{
    const int base = consume_prefix(text, "0x") ? 16 : 10;
    return parse_integer<uint64_t>(text, base);
}

/// `amount` in the largest unit that divides it. `inf` stands for "inf", and one less for "auto".
std::string amount_text(uint64_t amount, std::span<const Unit> units = size_units,
                        uint64_t inf = size_inf)
{
    if (amount >= inf - 1) {
        return amount == inf ? "inf" : "auto";
    }
    const auto unit = std::find_if(units.begin(), units.end(),
                                   [&](const Unit& u) { return amount % u.scale == 0; });
    const std::string_view spelling = unit->spellings.substr(0, unit->spellings.find('|'));
    return amount == 0 ? "0" : std::to_string(amount / unit->scale).append(spelling);
}

[[noreturn]] void reject_list(const std::string& expected = list_syntax)
{
    throw Error(UCS_ERR_INVALID_PARAM, "expected " + expected);
}

/// Adds `name`, or each name of a range such as "mlx5_[0-3]:1".
void add_names(std::string_view name, std::vector<std::string>& names)
{
    const size_t open = name.find('[');
    if (open == std::string_view::npos) {
        names.emplace_back(name);
        return;
    }
    const size_t close = name.find(']', open);
    const auto bounds = split(name.substr(open + 1, close - open - 1), '-');
    const bool is_pair = close != std::string_view::npos && bounds.size() == 2;
    const auto first = is_pair ? to_number(bounds[0]) : std::nullopt;
    const auto last = is_pair ? to_number(bounds[1]) : std::nullopt;
    if (!first || !last || *first > *last || *last - *first >= longest_range) {
        reject_list("a rising range of at most " + std::to_string(longest_range) +
                    " names, such as mlx5_[0-3]:1");
    }
    for (uint64_t step = 0; step <= *last - *first; ++step) {
        names.emplace_back(name.substr(0, open))
            .append(std::to_string(*first + step))
            .append(name.substr(close + 1));
    }
}

} // namespace

bool NameList::allows(std::string_view name) const
{
    const auto matches = [&](const std::string& own) { return equals_ignoring_case(own, name); };
    return all || std::any_of(names.begin(), names.end(), matches) != negated;
}

void Setting::check(std::string_view value) const
{
    if (value.size() > longest_value) {
        throw Error(UCS_ERR_INVALID_PARAM, format("expected at most %zu bytes", longest_value));
    }
    // A line break would also break the one line that each setting is printed on.
    if (value.find_first_of("\r\n") != std::string_view::npos) {
        reject();
    }
    canonical(value);
    if (validator_ != nullptr) {
        validator_(value);
    }
}

void Setting::reject() const
{
    throw Error(UCS_ERR_INVALID_PARAM, "expected " + syntax());
}

bool BoolSetting::parse(std::string_view value) const
{
    const std::optional<bool> truth = to_bool(value);
    if (!truth) {
        reject();
    }
    return *truth;
}

Ternary TernarySetting::parse(std::string_view value) const
{
    if (const std::optional<bool> truth = to_bool(value)) {
        return *truth ? Ternary::yes : Ternary::no;
    }
    if (!is_one_of(value, "try|auto")) {
        reject();
    }
    return Ternary::attempt;
}

std::string TernarySetting::canonical(std::string_view value) const
{
    constexpr const char* words[] = {"n", "y", "try"};
    return words[static_cast<size_t>(parse(value))];
}

size_t EnumSetting::parse(std::string_view value) const
{
    const std::vector<std::string_view> choices = split(choices_, '|');
    // A choice such as "y" or "off" also answers to the other words for yes and no.
    const std::optional<bool> truth = to_bool(value);
    const auto found = std::find_if(choices.begin(), choices.end(), [&](std::string_view choice) {
        return equals_ignoring_case(choice, value) || (truth && truth == to_bool(choice));
    });
    if (found == choices.end()) {
        reject();
    }
    return static_cast<size_t>(found - choices.begin());
}

std::string EnumSetting::canonical(std::string_view value) const
{
    return std::string(split(choices_, '|')[parse(value)]);
}

std::string EnumSetting::syntax() const
{
    const std::vector<std::string_view> choices = split(choices_, '|');
    return "one of " + join(std::vector<std::string>(choices.begin(), choices.end()), ", ");
}

NameList ListSetting::parse(std::string_view value)
{
    NameList list;
    if (equals_ignoring_case(value, "all")) {
        list.all = true;
        return list;
    }
    list.negated = consume_prefix(value, "^");
    for (std::string_view item : split(unquote(value), ',')) {
        // "^a,^b" can mean only one thing, but "a,^b" cannot be guessed.
        const bool stray_negation = consume_prefix(item, "^") && !list.negated;
        item = unquote(item);
        if (stray_negation || item.empty() || equals_ignoring_case(item, "all")) {
            reject_list();
        }
        add_names(item, list.names);
        if (list.names.size() > longest_list) {
            reject_list(format("at most %zu names", longest_list));
        }
    }
    return list;
}

std::string ListSetting::canonical(std::string_view value) const
{
    const NameList list = parse(value);
    const std::string text =
        list.all ? "all" : std::string(list.negated ? "^" : "").append(join(list.names, ","));
    // With its ranges written out, a list may be too long to be read back.
    return text.size() > longest_value / 2 ? std::string(value) : text;
}

std::string ListSetting::syntax() const
{
    return list_syntax;
}

bool QuantitySetting::takes(Allow word, std::string_view text) const
{
    return allow_ == Allow::both || allow_ == word || text == default_text();
}

bool QuantitySetting::means_inf(std::string_view value) const
{
    // OpenUCX reads -1 as the largest unsigned number, and scripts rely on that.
    return is_one_of(value, "inf|-1") && takes(Allow::inf, "inf");
}

bool QuantitySetting::means_auto(std::string_view value) const
{
    return equals_ignoring_case(value, "auto") && takes(Allow::automatic, "auto");
}

uint64_t QuantitySetting::word_or_amount(std::string_view value, std::optional<uint64_t> amount,
                                         uint64_t inf, uint64_t automatic) const
{
    if (means_inf(value) || means_auto(value)) {
        return means_inf(value) ? inf : automatic;
    }
    if (!amount) {
        reject();
    }
    return *amount;
}

size_t QuantitySetting::parse_size(std::string_view value) const
{
    return word_or_amount(value, parse_amount(value, size_units), size_inf, size_auto);
}

std::string QuantitySetting::with_words(const std::string& amount) const
{
    return amount + (means_inf("inf") ? ", or inf" : "") + (means_auto("auto") ? ", or auto" : "");
}

uint64_t NumberSetting::parse(std::string_view value) const
{
    const std::optional<uint64_t> number = to_number(value);
    const bool fits = number && *number >= min_ && *number <= max_;
    return word_or_amount(value, fits ? number : std::nullopt, max_, number_auto);
}

std::string NumberSetting::canonical(std::string_view value) const
{
    if (means_inf(value) || means_auto(value)) {
        return means_inf(value) ? "inf" : "auto";
    }
    return std::to_string(parse(value));
}

std::string NumberSetting::syntax() const
{
    const std::string upper = max_ == UINT64_MAX ? " up" : " to " + std::to_string(max_);
    return with_words("a whole number from " + std::to_string(min_) + upper);
}

std::string SizeSetting::canonical(std::string_view value) const
{
    return amount_text(parse(value));
}

std::string SizeSetting::syntax() const
{
    return with_words(size_syntax);
}

size_t parse_plain_size(std::string_view text)
{
    return SizeSetting("", "", "", Allow::none).parse(text);
}

ScopedSize ScopedSizeSetting::overlay(ScopedSize base, std::string_view value) const
{
    std::optional<size_t> both;
    std::optional<size_t> intra;
    std::optional<size_t> inter;
    for (std::string_view item : split(value, ',')) {
        std::optional<size_t>& scope = consume_prefix(item, "intra")   ? intra
                                       : consume_prefix(item, "inter") ? inter
                                                                       : both;
        item = trim(item);
        // Refusing a scope's second value also catches "8,192" and "1,5K".
        if (scope || consume_prefix(item, ":") == (&scope == &both)) {
            reject();
        }
        scope = parse_size(unquote(item));
    }
    if (!both && !intra && !inter) {
        reject();
    }
    return {intra.value_or(both.value_or(base.intra)), inter.value_or(both.value_or(base.inter))};
}

ScopedSize ScopedSizeSetting::parse(std::string_view value) const
{
    return overlay(overlay({size_auto, size_auto}, default_text()), value);
}

std::string ScopedSizeSetting::canonical(std::string_view value) const
{
    const auto [intra, inter] = parse(value);
    return intra == inter ? amount_text(intra)
                          : "intra:" + amount_text(intra) + ",inter:" + amount_text(inter);
}

std::string ScopedSizeSetting::syntax() const
{
    return with_words(size_syntax) + ", or intra:SIZE,inter:SIZE";
}

std::chrono::nanoseconds TimeSetting::parse(std::string_view value) const
{
    return std::chrono::nanoseconds(word_or_amount(value, parse_amount(value, time_units),
                                                   time_inf.count(), time_auto.count()));
}

std::string TimeSetting::canonical(std::string_view value) const
{
    return amount_text(parse(value).count(), time_units, time_inf.count());
}

std::string TimeSetting::syntax() const
{
    return with_words("a time such as 20s, 1.5ms or 100us");
}

} // namespace weft
