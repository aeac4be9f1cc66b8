// What keeps a process that exits without cleaning up from losing sends that it has completed.
#pragma once

#include "ucs/os/fork.h"

namespace weft {

/// While one lives, exit() waits until it has nothing left to deliver. That wait comes after the
/// program's own exit handlers and destructors, which may still send.
class ExitDelay : public Hook<ExitDelay>, NonMovable {
public:
    enum class Delivery {
        done,
        unfinished,
        unknown ///< The check found a lock held, perhaps by the thread that is exiting.
    };

    /// `check` is polled while other threads may be anywhere, so it must never wait for a lock.
    explicit ExitDelay(std::function<Delivery()> check);
    ~ExitDelay();

    Delivery check() const { return birthplace_.is_inherited() ? Delivery::done : check_(); }

private:
    std::function<Delivery()> check_;
    Birthplace birthplace_;
};

} // namespace weft
