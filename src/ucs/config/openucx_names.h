// The names of OpenUCX 1.22's settings, so that a script written for it runs without warnings.
// Names here are in capitals and without "UCX_".
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::openucx {

/// Whether OpenUCX has this setting, under its own name or one that it inherits.
bool knows(std::string_view name);

/// Whether UCX_`name` is commonly in the environment without being meant for this context, as
/// UCX_HOME is, or a setting that carries another client's prefix.
bool is_bystander(std::string_view name);

/// The full names of a transport's setting that was given without its transport, as
/// ucp_config_modify allows: NODELAY gives TCP_NODELAY.
std::vector<std::string> with_transports(std::string_view name);

/// Appends every name that can be listed, to find the nearest to a misspelt one.
void add_all_names(std::vector<std::string>& names);

} // namespace weft::openucx
