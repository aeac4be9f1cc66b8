#include "agent/system.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include <cstdarg>
#include <system_error>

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

std::uint64_t random_word()
{
    std::uint64_t word = 0;
    if (getrandom(&word, sizeof word, 0) != sizeof word) {
        throw_errno("get random bytes");
    }
    return word;
}

std::string format(const char* pattern, ...)
{
    va_list arguments;
    va_start(arguments, pattern);
    const int length = std::vsnprintf(nullptr, 0, pattern, arguments);
    va_end(arguments);
    std::string text(static_cast<std::size_t>(std::max(length, 0)), '\0');
    va_start(arguments, pattern);
    std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
    va_end(arguments);
    return text;
}

void throw_errno(const std::string& action)
{
    const int number = errno;
    throw Error(code_of(number),
                "cannot " + action + ": " + std::generic_category().message(number));
}

Error current_error()
{
    try {
        throw;
    } catch (const Error& error) {
        return error;
    } catch (const std::bad_alloc&) {
        return {Errc::no_space, "out of memory"};
    } catch (const std::exception& error) {
        return {Errc::io, error.what()};
    }
}

Fd::Fd(int result, const std::string& action) : fd_(result)
{
    if (result < 0) {
        throw_errno(action);
    }
}

Fd::~Fd()
{
    if (fd_ >= 0) {
        close(fd_);
    }
}

Bell::Bell() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd") {}

void Bell::ring() const
{
    eventfd_write(fd(), 1);
}

void Bell::silence() const
{
    eventfd_t count = 0;
    eventfd_read(fd(), &count);
}

FdSet::FdSet() : fd_(epoll_create1(EPOLL_CLOEXEC), "make an epoll set") {}

void FdSet::add(int member) const
{
    epoll_event event{EPOLLIN, {}};
    if (epoll_ctl(fd(), EPOLL_CTL_ADD, member, &event) != 0) {
        throw_errno("add to an epoll set");
    }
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
