// libucs: the services that clients of UCP really call.
#include "ucs/base/status.h"

#include <ucs/config/types.h>

#include <fnmatch.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" {

const char* ucs_log_level_names[] = {"FATAL", "ERROR", "WARN",  "DIAG", "INFO", "DEBUG", "TRACE",
                                     "REQ",   "DATA",  "ASYNC", "FUNC", "POLL", nullptr, "PRINT"};

const char* ucs_status_string(ucs_status_t status)
{
    return weft::status_text(status);
}

/// Writes a line of a client's own log to stderr. The caller has already checked the level.
[[gnu::format(printf, 6, 7)]] void ucs_log_dispatch(const char* file, unsigned line,
                                                    const char* /*function*/, ucs_log_level_t level,
                                                    ucs_log_component_config_t* component,
                                                    const char* format, ...)
{
    const int saved_errno = errno;
    char text[PIPE_BUF];
    va_list args;
    va_start(args, format);
    std::vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    const bool named = level < UCS_LOG_LEVEL_LAST || level == UCS_LOG_LEVEL_PRINT;
    if (component->file_filter == nullptr || fnmatch(component->file_filter, file, 0) == 0)
        std::fprintf(stderr, "[%d] %s:%u %.*s %s %s\n", getpid(), basename(file), line,
                     static_cast<int>(sizeof(component->name)), component->name,
                     named ? ucs_log_level_names[level] : "?", text);
    if (level == UCS_LOG_LEVEL_FATAL)
        std::abort();
    errno = saved_errno;
}

} // extern "C"
