// The options of ucx_perftest, and their help.
#pragma once

#include "tools/cli/command_line.h"

namespace weft::perf {

/// Keys of what has no option letter.
enum Key {
    key_host = cli::operand,
    key_pair = cli::first_long_key,
    key_sweep,
    key_timeout,
    key_json,
    key_csv,
    key_plot,
    key_label
};

using cli::Argument;

/// Turns words into options, refusing unknown ones and those that need special hardware.
std::vector<Argument> parse_arguments(std::vector<std::string> words);

void print_usage();

} // namespace weft::perf
