// Saying, when a command has ended, that no process of it used Weft.
//
// weft-run becomes the command, so that its process ID, exit status, signals, terminal and job
// control are the command's own. The message therefore comes from a watcher: a process in a session
// of its own that is no child of the command, and that holds nothing open but stderr.
#pragma once

#include "tools/run/command.h"

namespace weft::run {

/// Starts the watcher, unless it could be wrong or the system lacks what it needs. Returns the
/// file of ucp/core/usage.h, or nothing. With that file removed, the watcher says nothing.
std::filesystem::path watch_for_use(const Command& command);

} // namespace weft::run
