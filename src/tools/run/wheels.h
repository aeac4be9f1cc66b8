// Python wheels that bring a whole OpenUCX, and load it whether or not its libucp is used.
#pragma once

#include "tools/run/command.h"

namespace weft::run {

/// Whether a word of the command is a Python, or a Python script, that has such a wheel in its
/// environment or on PYTHONPATH.
bool uses_wheels_with_openucx(const Command& command);

} // namespace weft::run
