// The little that the agent needs of the operating system.
#pragma once

#include <weft/agent.hpp>

#include <utility>

namespace weft::agent::detail {

using Clock = std::chrono::steady_clock;

/// The time at which `timeout` runs out, however long that is.
Clock::time_point deadline_after(Duration timeout);

std::uint64_t random_word();

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

/// Throws "cannot `action`: " and the reason in errno, with the code that fits it.
[[noreturn]] void throw_errno(const std::string& action);

/// For what the caller must get right.
inline void require(bool is_sound, std::string_view complaint)
{
    if (!is_sound) {
        throw Error(Errc::invalid_argument, std::string(complaint));
    }
}

/// The exception that is being handled, as an Error.
Error current_error();

/// A base for what others point to.
struct NonMovable {
    NonMovable() = default;
    NonMovable(const NonMovable&) = delete;
    NonMovable& operator=(const NonMovable&) = delete;
};

class Fd {
public:
    /// Takes what a system call returned, and throws its error if that is negative.
    Fd(int result, const std::string& action);
    Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    ~Fd();

    int get() const { return fd_; }

private:
    int fd_;
};

/// A descriptor that is readable from ring() until silence().
class Bell {
public:
    Bell();

    int fd() const { return fd_.get(); }
    void ring() const;
    void silence() const;

private:
    Fd fd_;
};

/// A descriptor that is readable while any that was added to it is.
class FdSet {
public:
    FdSet();

    int fd() const { return fd_.get(); }
    void add(int member) const;

private:
    Fd fd_;
};

/// Sleeps until one of `fds` is readable, or for `timeout`.
void wait_readable(std::span<const int> fds, Duration timeout);

/// Anonymous memory, which costs nothing until it is touched.
class Pages : NonMovable {
public:
    explicit Pages(std::size_t size);
    ~Pages();

    std::byte* data() const { return data_; }
    std::size_t size() const { return size_; }

private:
    std::byte* data_;
    std::size_t size_;
};

} // namespace weft::agent::detail
