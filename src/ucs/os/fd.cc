#include "ucs/os/fd.h"

#include "ucs/base/text.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

namespace weft {
namespace {

Status status_of(int error)
{
    switch (error) {
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
    case EFBIG:
        return UCS_ERR_NO_MEMORY;
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
        return UCS_ERR_EXCEEDS_LIMIT;
    case EADDRINUSE:
        return UCS_ERR_BUSY;
    case EADDRNOTAVAIL:
        return UCS_ERR_INVALID_ADDR;
    case ECONNREFUSED:
        return UCS_ERR_NOT_CONNECTED;
    case ECONNRESET:
    case EPIPE:
        return UCS_ERR_CONNECTION_RESET;
    case ENETUNREACH:
    case EHOSTUNREACH:
        return UCS_ERR_UNREACHABLE;
    case ETIMEDOUT:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

const char* remedy_for(int error)
{
    if (error == EMFILE || error == ETOOMANYREFS) {
        return "raise the descriptor limit with 'ulimit -n'";
    }
    return error == EFBIG ? "raise the file-size limit with 'ulimit -f'" : "";
}

} // namespace

Error errno_error(std::string_view action)
{
    const int error = errno;
    return {status_of(error), "cannot " + std::string(action) + ": " + errno_text(error),
            remedy_for(error)};
}

void throw_errno(std::string_view action)
{
    throw errno_error(action);
}

bool would_block()
{
    return errno == EAGAIN || errno == EINTR;
}

Fd::~Fd()
{
    if (number_ >= 0) {
        const int error = errno;
        close(number_);
        errno = error;
    }
}

Fd Fd::or_throw(int number, std::string_view action)
{
    if (number < 0) {
        throw_errno(action);
    }
    return Fd(number);
}

bool wait_for(int fd, short events, int timeout_ms)
{
    pollfd entry{fd, events, 0};
    return TEMP_FAILURE_RETRY(poll(&entry, 1, timeout_ms)) > 0;
}

} // namespace weft
