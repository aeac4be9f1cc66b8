// How many threads a process can run besides its own, without taking a core from anyone.
#pragma once

#include "ucs/threads/cpu_usage.h"

#include <optional>

namespace weft {

/// It keeps what its threads have been using and adds half of what was idle, since other processes
/// see the same idle cores. When none was idle it gives some up.
class SpareCores {
public:
    /// `own_seconds`: the processor time that those threads have had so far.
    void update(CpuUsage usage, double own_seconds);

    unsigned count() const { return count_; }
    /// The most that `count` could be on an idle machine.
    unsigned ceiling() const { return last_ ? last_->allowed() - 1 : 0; }

private:
    std::optional<CpuUsage> last_;
    double own_seconds_ = 0;
    unsigned count_ = 0;
};

} // namespace weft
