// The process's log. A message is one line and one write, so the lines of threads and of ranks
// that share a file never interleave. Logging neither throws, allocates nor changes errno.
#pragma once

#include "ucs/config/setting.h"

#include <ucs/config/types.h>

namespace weft {
class Config;
} // namespace weft

namespace weft::log {

/// The choices are in the order of ucs_log_level_t.
inline constexpr EnumSetting level_setting{
    "LOG_LEVEL", "warn", "The least severe kind of message to log.",
    "fatal|error|warn|diag|info|debug|trace|req|data|async|func|poll"};
inline constexpr StringSetting file_setting{
    "LOG_FILE", "stderr",
    "Where the log goes: stdout, stderr, or a file to append to. In a file's name, %p stands for "
    "the process ID and %h for the host name."};
inline constexpr BoolSetting warn_unused_setting{"WARN_UNUSED_ENV_VARS", "y",
                                                 "Warn about a UCX_ name that is not a setting."};

inline constexpr const Setting* setting_list[] = {&level_setting, &file_setting,
                                                  &warn_unused_setting};
inline constexpr SettingTable settings{"Logging", setting_list};

/// Applies the level and the file where `config` sets them. The log belongs to the whole process,
/// so a configuration that is silent about them does not undo an earlier one.
void configure(const Config& config);

/// Returns the level that was in force.
ucs_log_level_t set_level(ucs_log_level_t level) noexcept;

/// Sends the log to `fd`, which the caller keeps open. Returns the descriptor that was in use.
int redirect(int fd) noexcept;

bool enabled(ucs_log_level_t level) noexcept;

/// True once in a process for each `topic`, to keep a warning from repeating. This one allocates.
bool first_mention(const std::string& topic);

[[gnu::format(printf, 1, 2), gnu::cold]] void error(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2), gnu::cold]] void warn(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void diag(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void info(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void debug(const char* fmt, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void trace(const char* fmt, ...) noexcept;

} // namespace weft::log
