#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace weft::test {

/// Only a failing test waits this long.
constexpr std::chrono::milliseconds patience{30000};

/// Polls `condition`. False if it has not held by the deadline.
[[nodiscard]] inline bool eventually(const std::function<bool()>& condition)
{
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (unsigned turn = 1; !condition(); ++turn) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        if (turn % 64 == 0) {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    }
    return true;
}

} // namespace weft::test
