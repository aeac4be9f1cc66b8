// A command line, and the programs that it names.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace weft::run {

using Command = std::vector<std::string>;

/// The entries of a variable such as PATH.
std::vector<std::filesystem::path> directories_in(const char* variable);

/// As the shell would, or empty.
std::filesystem::path find_program(const std::filesystem::path& word);

} // namespace weft::run
