// What one worker has on one adapter for sending: a completion queue, and registered buffers.
#pragma once

#include "ucs/os/mapping.h"
#include "uct/ib/common/registry.h"

#include <deque>
#include <unordered_map>

namespace weft::uct::ib {

class SendQueue;

struct Buffer : Hook<Buffer> {
    static constexpr std::size_t size = 8 * kib + 256;

    std::byte* data;
    std::uint32_t key;
};

/// Use it under the transport's lock, except as noted.
class Rail : NonMovable {
public:
    /// With `sleeps`, completions can be waited for on event_fd().
    Rail(const Adapter& adapter, AdapterRegistry& registry, bool sleeps);

    const Adapter& adapter() const { return adapter_; }
    ibv_cq* completions() const { return completions_.get(); }
    ibv_comp_channel* channel() const { return channel_.get(); }

    /// Null if no more memory can be registered.
    Buffer* take_buffer();
    void give_back(Buffer& buffer) { free_.push_front(buffer); }
    /// Adds buffers that the caller will take. Throws the reason if it cannot.
    void grow(std::size_t count);
    /// Whether take_buffer has failed since this was last asked.
    bool ran_dry() { return std::exchange(ran_dry_, false); }

    /// The number by which a queue's completions name it.
    std::uint32_t add_queue(SendQueue& queue);
    void remove_queue(std::uint32_t serial) { queues_.erase(serial); }
    /// Passes completions to their queues.
    void reap();
    /// Has the next completion make the channel readable, and forgets earlier ones.
    void arm() { rearm(channel(), completions()); }

    /// How many more work requests may be posted. After a failure each of them completes, so the
    /// completion queue must have room for all.
    std::size_t budget;
    /// While the budget is tight, every request is signalled, so that its share soon returns.
    bool is_tight() const { return budget < tight_budget_; }

private:
    struct Slab {
        Mapping pages;
        Owned<ibv_mr> region;
        std::vector<Buffer> buffers;
    };

    const Adapter& adapter_;
    AdapterRegistry& registry_;
    std::size_t tight_budget_;
    Owned<ibv_comp_channel> channel_;
    Owned<ibv_cq> completions_;
    std::deque<Slab> slabs_;
    List<Buffer> free_;
    bool ran_dry_ = false;
    Clock::time_point next_growth_;
    std::unordered_map<std::uint32_t, SendQueue*> queues_;
    std::uint32_t last_serial_ = 0;
};

} // namespace weft::uct::ib
