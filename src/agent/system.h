// What the agent needs of the operating system beyond ucs, and its failures as the agent's Error.
#pragma once

#include "ucs/base/non_movable.h"
#include "ucs/base/text.h"
#include "ucs/os/clock.h"
#include "ucs/os/fd.h"

#include <weft/agent.hpp>

#include <utility>

namespace weft::agent::detail {

/// The time at which `timeout` runs out, however long that is.
Clock::time_point deadline_after(Duration timeout);

/// Throws "cannot `action`: " and the reason in errno, with the code that fits it.
[[noreturn]] void throw_errno(const std::string& action);

/// Takes the result of a call that makes a descriptor, or throws its error.
Fd checked_fd(int result, const std::string& action);

/// Throws Errc::invalid_argument unless the application's input `is_sound`.
inline void require(bool is_sound, std::string_view complaint)
{
    if (!is_sound) {
        throw Error(Errc::invalid_argument, std::string(complaint));
    }
}

/// The exception that is being handled, as the agent's Error. ucs throws a weft::Error, which the
/// application cannot catch by name, so whatever calls ucs passes its failures through this.
Error current_error();

/// Sleeps until one of `fds` is readable, or for `timeout`.
void wait_readable(std::span<const int> fds, Duration timeout);

/// Anonymous memory. Unlike ucs's Mapping it is reserved, so a size that the host cannot hold is an
/// error now, and not a visit from the OOM killer later.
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
