#include "ucs/config/secret.h"

#include "ucs/base/error.h"
#include "ucs/base/text.h"

#include <algorithm>

namespace weft {
namespace {

constexpr std::string_view secret_name = "UCX_LISTENER_SECRET";

bool is_within(size_t edits, std::string_view text, std::string_view wanted)
{
    return text.size() <= wanted.size() + edits && edit_distance(text, wanted) <= edits;
}

/// In capitals, with an underscore for all that is not a letter or a digit.
std::string as_name(std::string_view text)
{
    std::string name = to_upper(text);
    std::ranges::replace_if(
        name, [](char c) { return (c < 'A' || c > 'Z') && (c < '0' || c > '9'); }, '_');
    return name;
}

} // namespace

bool is_secret_name(std::string_view name)
{
    return name.ends_with("_SECRET");
}

bool resembles_secret(std::string_view text)
{
    const std::string name = as_name(text);
    const std::vector<std::string_view> words = split(name, '_');
    const auto means_secret = [](std::string_view word) {
        return word.find("SECRET") != std::string_view::npos || is_within(1, word, "SECRET") ||
               is_within(1, word, "PASSWORD");
    };
    std::string_view start = name;
    consume_prefix(start, "UCX_");
    const std::string_view wanted = secret_name.substr(4);
    return std::any_of(words.begin(), words.end(), means_secret) ||
           is_within(3, start.substr(0, wanted.size()), wanted);
}

bool is_nearly_secret_name(std::string_view name)
{
    return is_within(2, as_name(name.substr(0, secret_name.size())), secret_name);
}

bool holds_secret(std::string_view text)
{
    // A value must follow the name, so that a path such as /run/ucx_secrets/log holds none.
    const std::string capitals = to_upper(text);
    for (std::string_view rest = capitals; rest.find("UCX_") != std::string_view::npos;) {
        rest.remove_prefix(rest.find("UCX_"));
        const std::string_view name = rest.substr(0, rest.find_first_of("=: \t/.,"));
        rest.remove_prefix(name.size());
        if (rest.find_first_of("=: \t") == 0 && resembles_secret(name)) {
            return true;
        }
    }
    return false;
}

void reject_mistyped_secret(const std::string& place)
{
    throw Error(UCS_ERR_INVALID_PARAM,
                format("%s looks like a mistyped secret, so it is not shown; set exactly %s=value, "
                       "by itself, in the environment or on a line of ucx.conf",
                       place.c_str(), std::string(secret_name).c_str()));
}

} // namespace weft
