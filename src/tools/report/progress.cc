#include "tools/report/progress.h"

#include "ucs/base/text.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace weft::report {
namespace {

constexpr const char* erase_line = "\r\033[K";
constexpr std::size_t bar_length = 20;

/// A job in the background would scribble over its shell's prompt.
bool has_terminal()
{
    const char* kind = std::getenv("TERM");
    return (kind == nullptr || std::string_view(kind) != "dumb") &&
           tcgetpgrp(STDERR_FILENO) == getpgrp();
}

/// A line that wraps cannot be erased.
std::size_t room()
{
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col - 1 : 79;
}

} // namespace

Progress::Progress(std::size_t steps)
    : steps_(std::max<std::size_t>(steps, 1)), is_wanted_(has_terminal())
{}

void Progress::show(double done, const std::string& doing)
{
    if (!is_wanted_) {
        return;
    }
    const double share = std::clamp(done / static_cast<double>(steps_), 0.0, 1.0);
    std::string bar(static_cast<std::size_t>(share * bar_length), '#');
    bar.resize(bar_length, '.');
    const std::size_t step = std::min(static_cast<std::size_t>(done) + 1, steps_);
    const auto seconds = (std::chrono::steady_clock::now() - start_) / std::chrono::seconds(1);
    const std::string line = "[" + bar + "] " + std::to_string(step) + "/" +
                             std::to_string(steps_) + ", " + std::to_string(seconds) +
                             " s: " + doing + " ";
    std::fputs((erase_line + printable(line.substr(0, room()))).c_str(), stderr);
    is_shown_ = true;
}

void Progress::clear()
{
    if (std::exchange(is_shown_, false)) {
        std::fputs(erase_line, stderr);
    }
}

} // namespace weft::report
