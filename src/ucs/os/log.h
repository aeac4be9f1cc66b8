// The process's log. A message is one line and one write, so the lines of threads and of ranks
// that share a file never interleave. Logging neither throws, allocates nor changes errno.
#pragma once

#include <string>

namespace weft::log {

/// A level is a value of ucs_log_level_t. Returns the one that was in force.
int set_level(int level) noexcept;

/// Sends the log to `fd`, which the caller keeps open. Returns the descriptor that was in use.
int redirect(int fd) noexcept;
/// Sends the log to `target`, which is a value of UCX_LOG_FILE. This one allocates.
void redirect_to(const std::string& target);

bool enabled(int level) noexcept;

/// True once in a process for each `topic`, to keep a warning from repeating. This one allocates.
bool first_mention(const std::string& topic);

[[gnu::format(printf, 1, 2), gnu::cold]] void error(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2), gnu::cold]] void warn(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void diag(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void info(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void debug(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void trace(const char* fmt, ...) noexcept;

} // namespace weft::log
