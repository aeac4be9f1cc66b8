// A line at the foot of a terminal that says how far a run has come.
#pragma once

#include <chrono>
#include <string>

namespace weft::report {

/// It writes to stderr, and only if that is a terminal. One thread at a time may use it.
class Progress {
public:
    explicit Progress(std::size_t steps);
    Progress(const Progress&) = delete;
    ~Progress() { clear(); }

    /// `done` counts steps, and may have a fraction.
    void show(double done, const std::string& doing);
    /// Call it before printing anything else.
    void clear();

private:
    std::size_t steps_;
    bool is_wanted_;
    bool is_shown_ = false;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

} // namespace weft::report
