// The MCA parameters that Open MPI would get from a command line and from its files. A variable
// outranks those files, so weft-run has to know what they say in order to keep it.
#pragma once

#include "tools/run/command.h"

#include <optional>
#include <string_view>

namespace weft::run {

/// The place in `command` of the value in `--mca NAME VALUE`.
std::optional<std::size_t> find_mca_argument(const Command& command, std::string_view name);

/// The value that is in force for `command`: from its arguments, the environment, the files of its
/// --tune and -am, the user's file, or that of its launcher's installation. Empty if none sets it.
std::string mca_value(const Command& command, const std::string& name);

} // namespace weft::run
