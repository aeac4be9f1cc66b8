// Declarations of settings: a name, a default, a help text and a kind that gives values their
// syntax and type. They are constants, so declaring one costs nothing at load time:
//
//     inline constexpr SizeSetting seg_size{"SEG_SIZE", "8K", "Size of a fragment.", Allow::none};
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

inline constexpr size_t size_inf = SIZE_MAX;
inline constexpr size_t size_auto = SIZE_MAX - 1;
inline constexpr uint64_t number_auto = UINT64_MAX - 1;
inline constexpr std::chrono::nanoseconds time_inf = std::chrono::nanoseconds::max();
inline constexpr std::chrono::nanoseconds time_auto = time_inf - std::chrono::nanoseconds(1);

/// In bytes. It is also the limit for a line of a ucx.conf.
inline constexpr size_t longest_value = 4096;

enum class Ternary { no, yes, attempt };

/// One size for peers on this host and one for peers on others.
struct ScopedSize {
    size_t intra;
    size_t inter;

    bool operator==(const ScopedSize&) const = default;
};

/// Everything ("all"), some names ("a,b"), or everything but some names ("^a,b").
struct NameList {
    bool all = false;
    bool negated = false;
    std::vector<std::string> names; ///< In the user's letter case, with ranges written out.

    /// Letter case does not matter.
    bool allows(std::string_view name) const;
};

/// Which of the words "inf" and "auto" a quantity takes. Its own default is always taken.
enum class Allow { none, inf, automatic, both };

/// What the kinds have in common. Each adds a `parse`, which takes a trimmed and unquoted value
/// and throws Error if it is malformed.
class Setting {
public:
    /// A further check of a well-formed value. It throws an Error that says what is wrong, to
    /// which Config adds the setting's name and where the value came from.
    using Validator = void (*)(std::string_view value);

    constexpr Setting(const char* name, const char* default_text, const char* help,
                      Validator validator = nullptr)
        : name_(name), default_text_(default_text), help_(help), validator_(validator)
    {}

    /// In capitals and without "UCX_".
    constexpr const char* name() const { return name_; }
    constexpr const char* default_text() const { return default_text_; }
    constexpr const char* help() const { return help_; }

    /// Throws Error unless both the kind and the validator take `value`.
    void check(std::string_view value) const;

    /// The one way in which `value` is printed, however it was typed.
    virtual std::string canonical(std::string_view value) const = 0;

    /// What the setting takes, as a phrase that can follow "expected".
    virtual std::string syntax() const = 0;

protected:
    ~Setting() = default;

    /// Throws the Error that says what was expected.
    [[noreturn]] void reject() const;

private:
    const char* name_;
    const char* default_text_;
    const char* help_;
    Validator validator_;
};

/// The settings of one component, in the order in which they are printed.
struct SettingTable {
    const char* title;
    std::span<const Setting* const> settings;
};

class BoolSetting final : public Setting {
public:
    using Setting::Setting;

    bool parse(std::string_view value) const;
    std::string canonical(std::string_view value) const override
    {
        return parse(value) ? "y" : "n";
    }
    std::string syntax() const override { return "y or n"; }
};

class TernarySetting final : public Setting {
public:
    using Setting::Setting;

    Ternary parse(std::string_view value) const;
    std::string canonical(std::string_view value) const override;
    std::string syntax() const override { return "y, n or try"; }
};

class StringSetting final : public Setting {
public:
    using Setting::Setting;

    static std::string parse(std::string_view value) { return std::string(value); }
    std::string canonical(std::string_view value) const override { return parse(value); }
    std::string syntax() const override { return "one line of text"; }
};

/// One of `choices`, written "a|b|c". The value is its index.
class EnumSetting final : public Setting {
public:
    constexpr EnumSetting(const char* name, const char* default_text, const char* help,
                          const char* choices, Validator validator = nullptr)
        : Setting(name, default_text, help, validator), choices_(choices)
    {}

    size_t parse(std::string_view value) const;
    std::string canonical(std::string_view value) const override;
    std::string syntax() const override;

private:
    const char* choices_;
};

class ListSetting final : public Setting {
public:
    using Setting::Setting;

    static NameList parse(std::string_view value);
    std::string canonical(std::string_view value) const override;
    std::string syntax() const override;
};

/// The kinds that may take "inf" or "auto" in place of an amount. Sizes and times take both
/// unless their declaration has an Allow.
class QuantitySetting : public Setting {
public:
    constexpr QuantitySetting(const char* name, const char* default_text, const char* help,
                              Allow allow = Allow::both, Validator validator = nullptr)
        : Setting(name, default_text, help, validator), allow_(allow)
    {}

protected:
    ~QuantitySetting() = default;

    /// `inf` or `automatic` if `value` is that word and may be, and otherwise `amount`, which is
    /// what `value` parses as. Throws if there is none.
    uint64_t word_or_amount(std::string_view value, std::optional<uint64_t> amount, uint64_t inf,
                            uint64_t automatic) const;
    bool means_inf(std::string_view value) const;
    bool means_auto(std::string_view value) const;
    size_t parse_size(std::string_view value) const;
    /// `amount`, followed by the words that may replace it.
    std::string with_words(const std::string& amount) const;

private:
    bool takes(Allow word, std::string_view text) const;

    Allow allow_;
};

/// A whole number from `min` to `max`. Where allowed, "inf" gives `max` and "auto" number_auto.
class NumberSetting final : public QuantitySetting {
public:
    constexpr NumberSetting(const char* name, const char* default_text, const char* help,
                            uint64_t min = 0, uint64_t max = UINT64_MAX, Allow allow = Allow::none,
                            Validator validator = nullptr)
        : QuantitySetting(name, default_text, help, allow, validator), min_(min), max_(max)
    {}

    uint64_t parse(std::string_view value) const;
    std::string canonical(std::string_view value) const override;
    std::string syntax() const override;

private:
    uint64_t min_;
    uint64_t max_;
};

class SizeSetting final : public QuantitySetting {
public:
    using QuantitySetting::QuantitySetting;

    size_t parse(std::string_view value) const { return parse_size(value); }
    std::string canonical(std::string_view value) const override;
    std::string syntax() const override;
};

/// A size, or "intra:SIZE,inter:SIZE". A scope that a value leaves out keeps its default.
class ScopedSizeSetting final : public QuantitySetting {
public:
    using QuantitySetting::QuantitySetting;

    ScopedSize parse(std::string_view value) const;
    std::string canonical(std::string_view value) const override;
    std::string syntax() const override;

private:
    ScopedSize overlay(ScopedSize base, std::string_view value) const;
};

class TimeSetting final : public QuantitySetting {
public:
    using QuantitySetting::QuantitySetting;

    std::chrono::nanoseconds parse(std::string_view value) const;
    std::string canonical(std::string_view value) const override;
    std::string syntax() const override;
};

/// An amount in the syntax of a SizeSetting, without "inf" or "auto". Throws Error.
size_t parse_plain_size(std::string_view text);

} // namespace weft
