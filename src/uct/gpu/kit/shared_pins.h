// A driver pins a page only once in a process, so queues that want the same pages share a pin.
#pragma once

#include "uct/gpu/kit/edge.h"

#include <map>
#include <mutex>

namespace weft::uct::kit {

/// For a driver whose pins serve every GPU, and last until they are undone.
class SharedPins {
public:
    /// Calls `pin`, which may throw, unless a pin already holds these pages.
    template <class Action>
    void add(MutableBytes pages, const Action& pin)
    {
        const std::lock_guard held(mutex_);
        auto entry = holder_of(pages);
        if (entry == pins_.end()) {
            require_vacant(pages);
            pin();
            entry = pins_.emplace(pages.data(), Pin{pages.size(), 0}).first;
        } else if (entry->second.users == 0) {
            throw Error(UCS_ERR_BUSY, "cannot pin host memory: it is being unpinned");
        }
        ++entry->second.users;
    }

    /// Calls `unpin` with the start of the pin, if this was its last user. That may wait for a
    /// kernel, which may wait for another thread's add(), so no lock is held meanwhile.
    template <class Action>
    void remove(MutableBytes pages, const Action& unpin)
    {
        std::unique_lock held(mutex_);
        const auto entry = holder_of(pages);
        if (entry == pins_.end() || entry->second.users == 0) {
            return;
        }
        if (--entry->second.users != 0) {
            return;
        }
        held.unlock();
        guarded_clean_up([&] { unpin(entry->first); });
        held.lock();
        pins_.erase(entry);
    }

private:
    struct Pin {
        std::size_t length;
        std::size_t users;
    };
    using Pins = std::map<std::byte*, Pin>;

    /// The only pin that could overlap the pages without a later one doing so too.
    Pins::iterator last_before_end_of(MutableBytes pages)
    {
        const auto next = pins_.lower_bound(pages.data() + pages.size());
        return next == pins_.begin() ? pins_.end() : std::prev(next);
    }

    static std::byte* end_of(Pins::iterator entry) { return entry->first + entry->second.length; }

    Pins::iterator holder_of(MutableBytes pages)
    {
        const auto entry = last_before_end_of(pages);
        return entry != pins_.end() && entry->first <= pages.data() &&
                       pages.data() + pages.size() <= end_of(entry)
                   ? entry
                   : pins_.end();
    }

    void require_vacant(MutableBytes pages)
    {
        if (const auto entry = last_before_end_of(pages);
            entry != pins_.end() && end_of(entry) > pages.data()) {
            throw Error(UCS_ERR_ALREADY_EXISTS, "cannot pin host memory: part of it is pinned");
        }
    }

    std::mutex mutex_;
    Pins pins_;
};

} // namespace weft::uct::kit
