#include "uct/cuda/cuda_copy/server.h"

#include <algorithm>
#include <utility>

namespace weft::uct::cuda {

CommandLists::CommandLists(const GpuContext& context)
    : pages(context, count * entries_in_each * sizeof(Copy))
{
    for (std::size_t i = 0; i < count; ++i) {
        free.push_back(i * entries_in_each);
    }
}

void Server::hand_over(Server& other)
{
    for (; has_work(); batches_.pop_front()) {
        other.add(std::move(batches_.front()));
    }
}

bool Server::advance(bool is_last)
{
    if (list_ && has_served()) {
        free_list();
        while (has_work() && batches_.front()->next == batches_.front()->copies.size()) {
            batches_.front()->status = UCS_OK;
            batches_.pop_front();
        }
    }
    if (list_ || !has_work() || lists_.free.empty()) {
        return false;
    }
    const std::size_t first = lists_.free.back();
    lists_.free.pop_back();
    list_ = first;
    give(first, fill({lists_.entries() + first, CommandLists::entries_in_each}), is_last);
    return true;
}

void Server::fail(Status status)
{
    for (; has_work(); batches_.pop_front()) {
        batches_.front()->status = status;
    }
    free_list();
}

/// Cuts as many pieces as fit from the batches that wait, and returns their number.
std::size_t Server::fill(std::span<Copy> list)
{
    std::size_t count = 0;
    for (const auto& batch : batches_) {
        while (batch->next < batch->copies.size() && count < list.size()) {
            Copy& rest = batch->copies[batch->next];
            const std::uint64_t length = std::min(rest.length, gather_piece);
            list[count++] = {rest.to, rest.from, length};
            rest = {rest.to + length, rest.from + length, rest.length - length};
            batch->next += rest.length == 0 ? 1 : 0;
        }
    }
    return count;
}

void Server::give(std::size_t first, std::size_t count, bool is_last)
{
    mailbox_.command = serve_command(++serial_, first, count, is_last);
}

void Server::free_list()
{
    if (list_) {
        lists_.free.push_back(*list_);
        list_.reset();
    }
}

} // namespace weft::uct::cuda
