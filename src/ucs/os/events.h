// The kernel's two ways to sleep until something happens: epoll and eventfd.
#pragma once

#include "ucs/os/fd.h"

#include <sys/epoll.h>

#include <cstdint>
#include <span>

namespace weft {

/// A set of descriptors. Its own descriptor is readable while any of them has an event.
class Epoll {
public:
    Epoll();

    void add(int fd, std::uint32_t events, std::uint64_t label) const;
    void change(int fd, std::uint32_t events, std::uint64_t label) const;
    /// Closing is not enough, since a forked child may hold the descriptor open.
    void remove(int fd) const;

    /// Fills the front of `events`, and returns that part.
    std::span<epoll_event> wait(std::span<epoll_event> events, int timeout_ms) const;

    int fd() const { return fd_.get(); }

private:
    Fd fd_;
};

/// A descriptor that is readable from signal(), which any thread may call, until reset().
class EventFd {
public:
    EventFd();

    void signal() const;
    /// Returns whether it was readable.
    bool reset() const;

    int fd() const { return fd_.get(); }

private:
    Fd fd_;
};

} // namespace weft
