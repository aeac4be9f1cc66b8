#include "uct/ib/rc/rail.h"

#include "ucs/os/log.h"
#include "uct/ib/rc/send_queue.h"

namespace weft::uct::ib {
namespace {

constexpr int max_completions = 8192;
constexpr std::size_t slab_buffers = 32;
constexpr std::chrono::milliseconds pause_after_refusal{100};

} // namespace

/// Half of the completion queue is for what destroyed queue pairs have left in it.
Rail::Rail(const Adapter& adapter, AdapterRegistry& registry, bool sleeps)
    : budget(std::min(max_completions, adapter.limits().max_cqe) / 2), adapter_(adapter),
      registry_(registry), tight_budget_(budget / 2)
{
    if (sleeps) {
        channel_ = own(verbs().create_comp_channel(adapter.context()), verbs().destroy_comp_channel,
                       "create a completion channel", adapter.name());
        make_non_blocking(channel_->fd);
    }
    completions_ = adapter.create_cq(static_cast<int>(2 * budget), channel());
    grow(slab_buffers);
}

void Rail::grow(std::size_t count)
{
    Slab slab{Mapping::of_zeros(count * Buffer::size), {}, std::vector<Buffer>(count)};
    slab.region = registry_.with_room([&] {
        return adapter_.register_host(slab.pages.bytes(), address_of(slab.pages.data()),
                                      IBV_ACCESS_LOCAL_WRITE);
    });
    Slab& kept = slabs_.emplace_back(std::move(slab));
    for (std::size_t i = 0; i < count; ++i) {
        kept.buffers[i].data = kept.pages.data() + i * Buffer::size;
        kept.buffers[i].key = kept.region->lkey;
        free_.push_back(kept.buffers[i]);
    }
}

Buffer* Rail::take_buffer()
{
    if (free_.empty() && Clock::now() >= next_growth_) [[unlikely]] {
        try {
            grow(slab_buffers);
        } catch (const std::exception& error) {
            log::diag("sends wait for buffers: %s", error.what());
            next_growth_ = Clock::now() + pause_after_refusal;
        }
    }
    ran_dry_ = ran_dry_ || free_.empty();
    return free_.pop_front();
}

std::uint32_t Rail::add_queue(SendQueue& queue)
{
    while (!queues_.emplace(++last_serial_, &queue).second) {
    }
    return last_serial_;
}

void Rail::reap()
{
    std::array<ibv_wc, 16> batch; // NOLINT: filled as it is used
    for (int count = batch.size(); count == batch.size();) {
        count = ibv_poll_cq(completions(), batch.size(), batch.data());
        for (const ibv_wc& completion : std::span(batch).first(std::max(count, 0))) {
            if (const auto entry = queues_.find(completion.wr_id >> 32); entry != queues_.end()) {
                entry->second->on_completion(static_cast<std::uint32_t>(completion.wr_id),
                                             completion.status);
            }
        }
    }
}

} // namespace weft::uct::ib
