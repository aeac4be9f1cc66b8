#include "ucs/os/events.h"

#include <sys/eventfd.h>

#include <algorithm>

namespace weft {

Epoll::Epoll() : fd_(Fd::or_throw(epoll_create1(EPOLL_CLOEXEC), "create an epoll set")) {}

void Epoll::add(int fd, std::uint32_t events, std::uint64_t label) const
{
    epoll_event event{events, {.u64 = label}};
    if (epoll_ctl(fd_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
        throw_errno("watch a descriptor");
    }
}

void Epoll::change(int fd, std::uint32_t events, std::uint64_t label) const
{
    epoll_event event{events, {.u64 = label}};
    epoll_ctl(fd_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Epoll::remove(int fd) const
{
    epoll_ctl(fd_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

std::span<epoll_event> Epoll::wait(std::span<epoll_event> events, int timeout_ms) const
{
    const int ready =
        epoll_wait(fd_.get(), events.data(), static_cast<int>(events.size()), timeout_ms);
    return events.first(static_cast<std::size_t>(std::max(ready, 0)));
}

EventFd::EventFd() : fd_(Fd::or_throw(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd"))
{}

void EventFd::signal() const
{
    eventfd_write(fd_.get(), 1);
}

bool EventFd::reset() const
{
    eventfd_t count = 0;
    return eventfd_read(fd_.get(), &count) == 0;
}

} // namespace weft
