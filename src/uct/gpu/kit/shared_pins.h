// A driver pins a page only once in a process, so contexts that want the same pages share a pin.
#pragma once

#include "uct/gpu/kit/edge.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <vector>

namespace weft::uct::kit {

/// `Pin` pins pages for every GPU, or returns false if they need no pin of the module's. `IsAlive`
/// is for a driver whose pins end with the context that made them. Another user then pins again.
template <auto Pin, auto Unpin, auto... IsAlive>
class SharedPins {
public:
    void add(const GpuContext& context, MutableBytes pages)
    {
        const std::lock_guard held(mutex_);
        if (const auto shared = holder_of(pages); shared != pins_.end()) {
            if (shared->users.empty()) {
                throw Error(UCS_ERR_BUSY, "cannot pin host memory: it is being unpinned");
            }
            revive(*shared, context);
            return shared->users.push_back(context);
        }
        for (const Entry& other : pins_) {
            if (other.pages.data() < end_of(pages) && pages.data() < end_of(other.pages) &&
                is_alive(other.owner)) {
                throw Error(UCS_ERR_ALREADY_EXISTS, "cannot pin host memory: part of it is pinned");
            }
        }
        std::list<Entry> fresh{{pages, context, {context}}}; // Nothing may fail after the pin.
        if (Pin(context, pages)) {
            pins_.splice(pins_.end(), fresh);
        }
    }

    /// Unpinning may wait for a kernel that waits for another thread's add(), so it holds no lock.
    void remove(const GpuContext& context, MutableBytes pages)
    {
        std::unique_lock held(mutex_);
        const auto shared = holder_of(pages);
        if (shared == pins_.end() || shared->users.empty()) {
            return;
        }
        std::vector<GpuContext>& users = shared->users;
        if (const auto user = std::find(users.begin(), users.end(), context); user != users.end()) {
            users.erase(user);
        }
        if (users.empty()) {
            held.unlock();
            guarded_clean_up([&] { Unpin(shared->owner, shared->pages); });
            held.lock();
            pins_.erase(shared);
        } else if (const auto heir = std::find_if(users.begin(), users.end(), is_alive);
                   heir != users.end()) {
            revive(*shared, *heir);
        }
    }

private:
    struct Entry {
        MutableBytes pages;
        GpuContext owner; ///< The context that the driver keeps it in. It may no longer be a user.
        std::vector<GpuContext> users; ///< None while it is being unpinned.
    };

    static bool is_alive([[maybe_unused]] const GpuContext& context)
    {
        return (IsAlive(context) && ...);
    }
    static std::byte* end_of(MutableBytes pages) { return pages.data() + pages.size(); }

    auto holder_of(MutableBytes pages)
    {
        return std::find_if(pins_.begin(), pins_.end(), [&](const Entry& entry) {
            return entry.pages.data() <= pages.data() && end_of(pages) <= end_of(entry.pages);
        });
    }

    static void revive(Entry& shared, const GpuContext& heir)
    {
        if (!is_alive(shared.owner) && Pin(heir, shared.pages)) {
            shared.owner = heir;
        }
    }

    std::mutex mutex_;
    std::list<Entry> pins_;
};

} // namespace weft::uct::kit
