#include "ucp/core/usage.h"

#include "ucp/base/boundary.h"
#include "ucp/session/counters.h"
#include "ucs/os/fd.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

namespace weft::ucp::usage {
namespace {

/// A forked child leaves marks only if it makes a context of its own.
constinit std::atomic<pid_t> marked_process{0};

bool append_mark(char mark)
{
    const char* path = secure_getenv(file_variable);
    constexpr int flags = O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    const Fd file(path != nullptr ? open(path, flags) : -1);
    return file && write(file.get(), &mark, 1) == 1;
}

void mark_if_idle()
{
    guarded([] {
        if (marked_process.exchange(0) == getpid() && Counters::read_process().empty()) {
            append_mark(idle_mark);
        }
    });
}

} // namespace

void mark_start()
{
    if (marked_process.exchange(getpid()) != getpid() && append_mark(started_mark)) {
        std::atexit(mark_if_idle);
    }
}

} // namespace weft::ucp::usage
