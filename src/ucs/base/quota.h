#pragma once

#include "ucs/base/non_movable.h"

#include <atomic>
#include <utility>

namespace weft {

/// One of the `count` that a process may have of some `Kind` of thing, once it has been taken.
template <class Kind, unsigned count>
class Quota : NonMovable {
public:
    ~Quota() { give_back(); }

    bool is_held() const { return is_held_; }

    /// Whether it is held now. Threads that race may take a few too many.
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
