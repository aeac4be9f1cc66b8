#include "uct/tcp/write_queue.h"

#include "ucs/os/fd.h"

#include <sys/socket.h>

#include <algorithm>
#include <climits>

namespace weft::uct::tcp {
namespace {

constexpr std::size_t min_block = 32 * kib;
constexpr int send_flags = MSG_NOSIGNAL | MSG_DONTWAIT;

} // namespace

void WriteQueue::grow(std::size_t length)
{
    if (room_.size() < length) {
        blocks_.push_back({pool_.get(std::max(length, min_block)), queued_});
        room_ = {blocks_.back().block.get(), BlockPool::size_of(blocks_.back().block)};
    }
    if (runs_.capacity() < runs_.size() + 2) {
        runs_.reserve(2 * runs_.size() + 2);
    }
}

void WriteQueue::refer_to(Bytes payload)
{
    runs_.push_back({const_cast<std::byte*>(payload.data()), payload.size()});
    queued_ += payload.size();
}

WriteResult WriteQueue::send(int socket)
{
    while (unsent_runs() != 0) {
        msghdr message{};
        message.msg_iov = &runs_[first_run_];
        message.msg_iovlen = std::min<std::size_t>(unsent_runs(), IOV_MAX);
        const bool is_all = message.msg_iovlen == unsent_runs();
        const ssize_t length =
            message.msg_iovlen == 1
                ? ::send(socket, message.msg_iov->iov_base, message.msg_iov->iov_len, send_flags)
                : sendmsg(socket, &message, send_flags);
        if (length < 0) {
            return would_block() ? WriteResult::blocked : WriteResult::broken;
        }
        advance(static_cast<std::size_t>(length));
        if (is_all && unsent_runs() != 0) {
            return WriteResult::blocked;
        }
    }
    return WriteResult::drained;
}

void WriteQueue::advance(std::size_t length)
{
    sent_.store(sent() + length, std::memory_order_release);
    while (length != 0) {
        iovec& run = runs_[first_run_];
        const std::size_t part = std::min(length, run.iov_len);
        run = {static_cast<std::byte*>(run.iov_base) + part, run.iov_len - part};
        length -= part;
        first_run_ += run.iov_len == 0 ? 1 : 0;
    }
    if (first_run_ > unsent_runs()) {
        runs_.erase(runs_.begin(), runs_.begin() + static_cast<std::ptrdiff_t>(first_run_));
        first_run_ = 0;
    }
}

void WriteQueue::detach_from(Bytes region)
{
    for (std::size_t i = first_run_; i < runs_.size(); ++i) {
        iovec& run = runs_[i];
        if (lies_in(run.iov_base, region)) {
            BlockPool::Block copy = pool_.get(run.iov_len);
            std::byte* place = copy.get();
            copy_bytes(place, bytes_at(run.iov_base, run.iov_len));
            blocks_.insert(blocks_.begin(), {std::move(copy), queued_});
            run.iov_base = place;
        }
    }
}

void WriteQueue::release_blocks()
{
    if (!blocks_.empty() && blocks_.back().needed_until <= sent()) {
        room_ = {};
    }
    std::erase_if(blocks_, [this](const Held& held) { return held.needed_until <= sent(); });
}

void WriteQueue::clear()
{
    runs_.clear();
    first_run_ = 0;
    blocks_.clear();
    room_ = {};
}

} // namespace weft::uct::tcp
