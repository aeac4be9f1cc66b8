// Where the messages of all of a worker's peers arrive on one adapter: a shared receive queue.
#pragma once

#include "uct/ib/rc/rail.h"

namespace weft::uct::ib {

class RcConnection;

/// Only the worker's thread calls it, except as noted.
class SharedRecvQueue : NonMovable {
public:
    static constexpr std::size_t max_batch = 16;

    /// Under the transport's lock.
    explicit SharedRecvQueue(Rail& rail);

    ibv_cq* completions() const { return completions_.get(); }
    ibv_srq* queue() const { return queue_.get(); }

    /// The oldest arrivals, which stay so until they are recycled.
    std::span<const ibv_wc> peek()
    {
        if (count_ == 0) {
            count_ = std::max(ibv_poll_cq(completions(), max_batch, batch_.data()), 0);
            seen_ += count_ < max_batch ? capacity_ : count_;
        }
        return {batch_.data(), count_};
    }

    static Bytes data_of(const ibv_wc& arrival)
    {
        return {buffer_of(arrival).data, arrival.byte_len};
    }
    void recycle();

    /// All that has arrived by now will have been delivered once has_passed() this.
    std::uint64_t drain_mark() const { return seen_ + capacity_; }
    bool has_passed(std::uint64_t drain_mark) const { return seen_ >= drain_mark && count_ == 0; }

    /// Under the transport's lock. Some devices never give back a buffer that a queue pair was
    /// filling when it ended, so another is posted after each ending, which a full queue refuses.
    void replenish();

    /// Under the transport's lock. By the number of their queue pair.
    std::unordered_map<std::uint32_t, RcConnection*> connections;

private:
    static Buffer& buffer_of(const ibv_wc& arrival)
    {
        return *reinterpret_cast<Buffer*>(pointer_to(arrival.wr_id));
    }

    /// Buffers that the queue refuses become spares.
    void post(std::span<Buffer* const> buffers);

    Rail& rail_;
    std::size_t capacity_ = 0; ///< Of the completion queue.
    Owned<ibv_cq> completions_;
    Owned<ibv_srq> queue_;
    List<Buffer> spares_;
    std::array<ibv_wc, max_batch> batch_{};
    std::size_t count_ = 0;
    std::uint64_t seen_ = 0;
};

} // namespace weft::uct::ib
