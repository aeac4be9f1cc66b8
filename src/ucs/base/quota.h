#pragma once

#include "ucs/base/non_movable.h"

#include <atomic>
#include <utility>

namespace weft {

/// A claim on one of `count` slots, which all Quotas of one `Kind` in the process share.
template <class Kind, unsigned count>
class Quota : NonMovable {
public:
    ~Quota() { give_back(); }

    bool is_held() const { return is_held_; }

    /// Returns whether it holds a slot now. Threads that race may take a few too many.
    bool take()
    {
        if (!is_held_ && taken.load(std::memory_order_relaxed) < count) {
            is_held_ = true;
            ++taken;
        }
        return is_held_;
    }

    void give_back() { taken -= std::exchange(is_held_, false) ? 1 : 0; }

private:
    static constinit inline std::atomic<unsigned> taken = 0;

    bool is_held_ = false;
};

} // namespace weft
