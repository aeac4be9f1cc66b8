// Owned descriptors, and the errors of system calls.
#pragma once

#include "ucs/base/error.h"

#include <string_view>
#include <utility>

namespace weft {

/// "cannot ACTION: cause; remedy", for the present errno.
Error errno_error(std::string_view action);
[[noreturn]] void throw_errno(std::string_view action);

/// Whether the present errno only says to try again later.
bool would_block();

class Fd {
public:
    Fd() = default;
    explicit Fd(int number) : number_(number) {}
    Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    ~Fd();

    Fd& operator=(Fd other) noexcept
    {
        std::swap(number_, other.number_);
        return *this;
    }

    /// Takes the result of a call that makes a descriptor, or throws its error.
    static Fd or_throw(int number, std::string_view action);

    int get() const { return number_; }
    /// Leaves it to the caller to close.
    int release() { return std::exchange(number_, -1); }
    explicit operator bool() const { return number_ >= 0; }

private:
    int number_ = -1;
};

/// Waits for poll(2) events, or for an error or hang-up. False after `timeout_ms` (-1: never).
bool wait_for(int fd, short events, int timeout_ms);

} // namespace weft
