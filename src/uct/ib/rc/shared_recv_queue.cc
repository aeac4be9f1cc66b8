#include "uct/ib/rc/shared_recv_queue.h"

#include <algorithm>

namespace weft::uct::ib {
namespace {

std::size_t buffers_for(const Adapter& adapter)
{
    const std::size_t affordable =
        std::max(locked_memory_limit() / 4 / Buffer::size, SharedRecvQueue::max_batch);
    return std::min({adapter.options().receive_buffers, affordable,
                     static_cast<std::size_t>(adapter.limits().max_srq_wr),
                     static_cast<std::size_t>(adapter.limits().max_cqe) / 4});
}

} // namespace

SharedRecvQueue::SharedRecvQueue(Rail& rail) : rail_(rail)
{
    const Adapter& adapter = rail.adapter();
    const std::size_t count = buffers_for(adapter);
    ibv_srq_init_attr wanted{};
    wanted.attr = {static_cast<std::uint32_t>(count), 1, 0};
    queue_ = own(verbs().create_srq(adapter.domain(), &wanted), verbs().destroy_srq,
                 "create a shared receive queue", adapter.name());
    capacity_ = 2 * std::max<std::size_t>(wanted.attr.max_wr, count);
    completions_ = adapter.create_cq(
        std::min(static_cast<int>(capacity_), adapter.limits().max_cqe), rail.channel());
    rail.grow(count);
    for (std::size_t i = 0; i < count; ++i) {
        post(std::array{rail.take_buffer()});
    }
}

void SharedRecvQueue::post(std::span<Buffer* const> buffers)
{
    std::array<ibv_sge, max_batch> sges;         // NOLINT: filled as it is used
    std::array<ibv_recv_wr, max_batch> requests; // NOLINT: likewise
    for (std::size_t i = 0; i < buffers.size(); ++i) {
        sges[i] = {address_of(buffers[i]->data), Buffer::size, buffers[i]->key};
        requests[i] = {address_of(buffers[i]), i + 1 < buffers.size() ? &requests[i + 1] : nullptr,
                       &sges[i], 1};
    }
    ibv_recv_wr* refused = nullptr;
    if (ibv_post_srq_recv(queue(), requests.data(), &refused) != 0) [[unlikely]] {
        for (; refused != nullptr; refused = refused->next) {
            spares_.push_back(*buffers[refused - requests.data()]);
        }
    }
}

void SharedRecvQueue::recycle()
{
    std::array<Buffer*, max_batch> buffers; // NOLINT: filled as it is used
    for (std::size_t i = 0; i < count_; ++i) {
        buffers[i] = &buffer_of(batch_[i]);
    }
    post({buffers.data(), std::exchange(count_, 0)});
}

void SharedRecvQueue::replenish()
{
    if (Buffer* buffer = spares_.empty() ? rail_.take_buffer() : spares_.pop_front()) {
        post(std::array{buffer});
    }
}

} // namespace weft::uct::ib
