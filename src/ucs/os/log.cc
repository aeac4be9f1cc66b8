#include "ucs/os/log.h"

#include "ucs/base/text.h"
#include "ucs/os/fork.h"
#include "ucs/os/signals.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <ctime>
#include <mutex>
#include <set>

namespace weft::log {
namespace {

enum Level { level_error = 1, level_warn, level_diag, level_info, level_debug, level_trace };

constinit std::atomic<int> threshold{level_warn};
constinit std::atomic<int> destination{STDERR_FILENO};

utsname this_host()
{
    utsname host{};
    uname(&host);
    return host;
}

/// The log may be a pipe whose reader has gone, so the SIGPIPE that this write raises is consumed.
/// One that was already pending is the application's, and stays.
void write_without_sigpipe(int fd, const char* text, size_t length)
{
    sigset_t pipe_signal;
    sigset_t pending;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    const SignalsBlocked blocked(pipe_signal);
    sigpending(&pending);
    const ssize_t result = TEMP_FAILURE_RETRY(write(fd, text, length));
    if (result < 0 && errno == EPIPE && sigismember(&pending, SIGPIPE) == 0) {
        const timespec no_wait{};
        sigtimedwait(&pipe_signal, nullptr, &no_wait);
    }
}

/// A line is cut at PIPE_BUF, the most that a pipe takes without interleaving it with others.
[[gnu::format(printf, 3, 0)]] void emit(Level level, const char* label, const char* fmt,
                                        va_list args)
{
    if (!enabled(level)) {
        return;
    }
    const int saved_errno = errno;
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    char line[PIPE_BUF];
    int length = std::snprintf(line, PIPE_BUF, "[%lld.%06ld] [%s:%d] WEFT %-5s ",
                               static_cast<long long>(now.tv_sec), now.tv_nsec / 1000,
                               this_host().nodename, getpid(), label);
    length += std::max(std::vsnprintf(line + length, PIPE_BUF - length, fmt, args), 0);
    if (length >= PIPE_BUF) {
        length = PIPE_BUF - 1;
        std::fill_n(line + length - 3, 3, '.');
    }
    // Messages quote users and peers, who must not be able to forge a line.
    std::replace_if(
        line, line + length, [](unsigned char c) { return c < ' '; }, ' ');
    line[length] = '\n';
    write_without_sigpipe(destination, line, length + 1);
    errno = saved_errno;
}

std::string expand_file_name(std::string_view pattern)
{
    std::string path;
    while (!pattern.empty()) {
        if (consume_prefix(pattern, "%p")) {
            path += std::to_string(getpid());
        } else if (consume_prefix(pattern, "%h")) {
            path += this_host().nodename;
        } else {
            path += pattern.front();
            pattern.remove_prefix(1);
        }
    }
    return path;
}

/// Every log file gets the same descriptor, which is never closed: another thread may be about to
/// write to it, and must not find that the number now means one of the program's own files.
int adopt_as_log_file(int fd)
{
    static constinit std::atomic<int> log_file{-1};
    int existing = -1;
    if (log_file.compare_exchange_strong(existing, fd)) {
        return fd;
    }
    dup3(fd, existing, O_CLOEXEC);
    close(fd);
    return existing;
}

} // namespace

void redirect_to(const std::string& target)
{
    if (is_one_of(target, "stdout|stderr|")) {
        redirect(equals_ignoring_case(target, "stdout") ? STDOUT_FILENO : STDERR_FILENO);
        return;
    }
    const std::string path = expand_file_name(target);
    const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd >= 0) {
        redirect(adopt_as_log_file(fd));
    } else if (const std::string cause = errno_text(errno); first_mention(path)) {
        warn("cannot open the log file %s: %s; set UCX_LOG_FILE to a path that can be written",
             path.c_str(), cause.c_str());
    }
}

int set_level(int level) noexcept
{
    return threshold.exchange(level);
}

int redirect(int fd) noexcept
{
    return destination.exchange(fd);
}

bool enabled(int level) noexcept
{
    return level <= threshold.load(std::memory_order_relaxed);
}

bool first_mention(const std::string& topic)
{
    static constinit ProcessMutex mutex;
    // Never destroyed, since a program may still start a context from its exit handlers.
    static auto* const mentioned = new std::set<std::string>;
    const std::lock_guard lock(mutex);
    return mentioned->insert(topic).second;
}

// Only a macro can share the body of a variadic function.
#define WEFT_DEFINE_LOG_FUNCTION(function, LEVEL)                                                  \
    void function(const char* fmt, ...) noexcept                                                   \
    {                                                                                              \
        va_list args;                                                                              \
        va_start(args, fmt);                                                                       \
        emit(level_##function, #LEVEL, fmt, args);                                                 \
        va_end(args);                                                                              \
    }

WEFT_DEFINE_LOG_FUNCTION(error, ERROR)
WEFT_DEFINE_LOG_FUNCTION(warn, WARN)
WEFT_DEFINE_LOG_FUNCTION(diag, DIAG)
WEFT_DEFINE_LOG_FUNCTION(info, INFO)
WEFT_DEFINE_LOG_FUNCTION(debug, DEBUG)
WEFT_DEFINE_LOG_FUNCTION(trace, TRACE)

} // namespace weft::log
