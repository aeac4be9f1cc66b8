// Whether a job may have processes that weft-run cannot see. In doubt, it may.
#pragma once

#include "tools/run/command.h"

namespace weft::run {

/// Whether the environment is that of a scheduler's job, names a host file, or belongs to one rank.
bool is_part_of_larger_job();

/// Whether `command` names another host, a file of hosts, or a program that starts others
/// elsewhere.
bool may_leave_this_host(const Command& command);

} // namespace weft::run
