// Telling where a user may have typed a secret, so that no message repeats it. A secret that was
// meant to be set and is not would leave a listener open, so such a mistake is always an error.
#pragma once

#include <string>
#include <string_view>

namespace weft {

/// Whether this name, in capitals, is one whose value is never shown.
bool is_secret_name(std::string_view name);

/// Whether a name or a line that is not a setting was probably meant to set the secret.
bool resembles_secret(std::string_view text);

/// Whether a variable that is not a UCX_ setting is within two edits of the secret's whole name.
bool is_nearly_secret_name(std::string_view name);

/// Whether the secret's line has run into this value or argument, as in "tcp UCX_LISTENER_SECRET=".
bool holds_secret(std::string_view text);

/// Throws Error(UCS_ERR_INVALID_PARAM). `place` must quote nothing that the user typed there.
[[noreturn]] void reject_mistyped_secret(const std::string& place);

} // namespace weft
