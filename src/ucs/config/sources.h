// Where values come from: the environment and ucx.conf files. Nothing here knows any setting.
#pragma once

#include <string>
#include <vector>

namespace weft {

/// One NAME=value whose name has "UCX_" at its start or after a prefix.
struct Assignment {
    std::string name;   ///< In capitals.
    std::string value;  ///< Trimmed and unquoted.
    std::string origin; ///< The variable, or the file and line.
};

/// What to do about a file that exists and cannot be read.
enum class IfUnreadable { skip, fail };

// In each list below, a later element overrides an earlier one.

std::vector<Assignment> read_environment();

/// The places to look for a ucx.conf.
std::vector<std::string> usual_config_files(const std::vector<Assignment>& environment);

/// What the file assigns on this machine; nothing if it does not exist. Lines that make no sense
/// are described in `complaints`, since the log is not yet configured. Whatever the policy, it
/// throws for a file that is past the limits, is not UTF-8 or has a mistyped secret.
std::vector<Assignment> read_config_file(const std::string& path, IfUnreadable policy,
                                         std::vector<std::string>& complaints);

} // namespace weft
