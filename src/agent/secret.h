// The secret that one user's agents share when no setting gives them another.
#pragma once

#include <string>

namespace weft::agent::detail {

/// weft/secret in the user's configuration folder. Throws if the environment names no such folder.
std::string secret_file_path();

/// The file's one line. A file that is missing is made first. Throws for one that others can
/// access, or that holds no secret.
std::string read_secret_file(const std::string& path);

} // namespace weft::agent::detail
