// How weft-run learns whether Weft carried anything for its command. It names a file in a variable,
// and each process appends marks to that file. One that is killed leaves only its first mark, and
// so counts as having used Weft.
#pragma once

namespace weft::ucp::usage {

inline constexpr const char* file_variable = "WEFT_RUN_USAGE_FILE";
inline constexpr char started_mark = '+'; ///< The process has made a context.
inline constexpr char idle_mark = '-';    ///< It is exiting, and has had no traffic.

/// For each new context. It does nothing outside weft-run, or on another host.
void mark_start();

} // namespace weft::ucp::usage
