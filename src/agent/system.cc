#include "agent/system.h"

#include <poll.h>
#include <sys/mman.h>

#include <cerrno>

namespace weft::agent::detail {
namespace {

Errc code_of(int number)
{
    switch (number) {
    case ENOENT:
    case ENOTDIR:
    case ENXIO:
        return Errc::not_found;
    case EACCES:
    case EPERM:
    case EROFS:
        return Errc::denied;
    case ENOSPC:
    case EDQUOT:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
        return Errc::no_space;
    case EBADF:
    case EINVAL:
    case EISDIR:
    case ENAMETOOLONG:
        return Errc::invalid_argument;
    default:
        return Errc::io;
    }
}

} // namespace

Clock::time_point deadline_after(Duration timeout)
{
    const Clock::time_point now = Clock::now();
    return now + std::min(std::max(timeout, Duration::zero()), Clock::time_point::max() - now);
}

void throw_errno(const std::string& action)
{
    const int number = errno;
    throw Error(code_of(number), "cannot " + action + ": " + errno_text(number));
}

Error current_error()
{
    try {
        throw;
    } catch (const Error& error) {
        return error;
    } catch (const weft::Error& error) {
        const bool is_exhausted =
            error.status() == UCS_ERR_NO_MEMORY || error.status() == UCS_ERR_EXCEEDS_LIMIT;
        return {is_exhausted ? Errc::no_space : Errc::io, error.what()};
    } catch (const std::bad_alloc&) {
        return {Errc::no_space, "out of memory"};
    } catch (const std::exception& error) {
        return {Errc::io, error.what()};
    }
}

Fd checked_fd(int result, const std::string& action)
{
    if (result < 0) {
        throw_errno(action);
    }
    return Fd(result);
}

void wait_readable(std::span<const int> fds, Duration timeout)
{
    std::vector<pollfd> watched;
    for (const int fd : fds) {
        watched.push_back({fd, POLLIN, 0});
    }
    const std::int64_t nanoseconds = std::max(timeout, Duration::zero()).count();
    const timespec limit{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
    ppoll(watched.data(), watched.size(), timeout == forever ? nullptr : &limit, nullptr);
}

Pages::Pages(std::size_t size)
    : data_(static_cast<std::byte*>(
          mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
      size_(size)
{
    if (data_ == MAP_FAILED) {
        throw_errno(format("allocate %zu bytes to stage GPU memory in", size));
    }
}

Pages::~Pages()
{
    munmap(data_, size_);
}

} // namespace weft::agent::detail
